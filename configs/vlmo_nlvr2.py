"""NLVR2. Set `init_from` to a pre-trained VLMo.

Presets: base, base_plus, large and tiny; and siglip, for fusion layers above frozen SigLIP.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.configs.vlmo_siglip import on_siglip
from vlmo_jax.experiment.config import shipped

DROP_PATH = {"base_plus": 0.2, "large": 0.15}


@shipped
def get_config(size: str = "base") -> ConfigDict:
    if size == "siglip":
        config = on_siglip()
        config.loss.nlvr2 = 1.0
        return config
    config = base_config(size)
    config.dataset = "nlvr2"
    config.image_size = 384
    config.model.update(text_length=40, drop_path=DROP_PATH.get(size, 0.1))
    config.augmentation.flip = size != "tiny"  # as in the release
    config.loss.nlvr2 = 1.0
    config.epochs = 10
    config.batch_size = 128
    config.learning_rate = 5e-5 if size == "base" else 3e-5
    if size == "tiny":
        config.update(dataset="scenes_pairs", tokenizer="learn", image_size=32, augment=False)
        config.update(steps=1000, batch_size=32, learning_rate=1e-3, eval_every=500)
        config.model.update(text_length=16, drop_path=0.0)
        config.optimizer.clip_norm = 1.0
    return config
