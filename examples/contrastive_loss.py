"""A new contrastive loss: VSE++'s hinge on each row's hardest negative, beside the usual one.

python examples/contrastive_loss.py WORKDIR
"""

import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp

import vlmo_jax
from vlmo_jax.configs import demo


@dataclass(frozen=True)
class HardestNegative(vlmo_jax.ContrastiveObjective):
    """L = mean_i relu(margin + max_j s_ij - s_ii), over the negatives j, in both directions."""

    name = "hinge"
    margin: float = 0.2

    def contrast(self, model, embedded, batch):
        similarity = embedded["image"] @ embedded["text"].T  # of the whole batch, on any devices
        positives = jnp.diagonal(similarity)
        negatives = jnp.where(batch.negative_pairs(), similarity, -2.0)  # under any cosine
        wrong_text = jax.nn.relu(self.margin + negatives.max(axis=1) - positives)
        wrong_image = jax.nn.relu(self.margin + negatives.max(axis=0) - positives)
        return jnp.mean(wrong_text + wrong_image)


def get_config():
    """So that `vlmo train --config=examples/contrastive_loss.py` runs it too."""
    config = demo.get_config()
    config.loss.update(itm=0.0, mlm=0.0)
    with config.unlocked():
        config.margin = 0.2  # a key of our own: --config.margin=0.1
    config.objectives = lambda config: [(0.5, HardestNegative(config.margin))]
    return config


if __name__ == "__main__":
    result = vlmo_jax.train(get_config(), sys.argv[1])
    print(f"Best at step {result.best_step}: {result.scores}")
