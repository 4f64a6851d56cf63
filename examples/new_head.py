"""A new head, trained on a table's column beside retrieval, with an evaluator of its own.

vlmo prepare table photos.csv --name=photos --columns=colour --holdout=val:0.2
vlmo train --config=examples/new_head.py --config.dataset=photos --workdir=runs/colour
"""

import flax.linen as nn
import optax

import vlmo_jax
from vlmo_jax.configs import demo

COLOURS = ("red", "green", "blue")


def colour_logits(model, frames, keys=None):
    return model.colour_head(model.visual_tokens(frames, keys).mean(axis=1))


class Colour(vlmo_jax.Objective):
    """Cross-entropy on the picture's mean token. A row with an empty cell does not count."""

    name = "colour"
    inputs = (vlmo_jax.Pictures(), vlmo_jax.Column("colour", classes=COLOURS))

    def heads(self, config):
        return {"colour_head": nn.Dense(len(COLOURS))}

    def row_losses(self, model, batch, keys):
        logits, known = colour_logits(model, batch.frames, keys), batch["colour"] >= 0
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["colour"] * known)
        return losses, known


def colour_accuracy(model, records):
    bound, right = model.module.bind({"params": model.params}), []
    for record in records:
        if colour := record.columns.get("colour", [""])[0]:
            logits = colour_logits(bound, model.preprocess(record.frames[0]))
            right.append(COLOURS[logits.argmax()] == colour)
    return {"colour_accuracy": sum(right) / len(right)} if right else {}


def get_config():
    config = demo.get_config()
    config.loss.update(itm=0.0, mlm=0.0)
    config.update(objectives=[(1.0, Colour())], evaluators=[colour_accuracy])
    return config
