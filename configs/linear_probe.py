"""OA-Trans's linear probe: the projections of any `init_from` train, and nothing else.

vlmo train --config=linear_probe --config.init_from=CKPT --config.dataset=msrvtt --workdir=DIR
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config() -> ConfigDict:
    config = base_config()
    config.update(epochs=5, batch_size=64, learning_rate=3e-5)
    config.loss.itc = 2.0
    config.augmentation.randaugment = False
    config.optimizer.update(decay="cosine", weight_decay=0.0)
    config.optimizer.freeze = ("^(?!(vision|text)_projection/)",)
    return config
