"""Stage 3: pairs, with ITC, ITM and MLM.

Presets: base, base_plus, large and tiny; and siglip, for fusion layers above frozen SigLIP.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.configs.vlmo_siglip import on_siglip
from vlmo_jax.experiment.config import shipped

LEARNING_RATES = {"base_plus": 1e-4, "large": 5e-5}


@shipped
def get_config(size: str = "base") -> ConfigDict:
    if size == "siglip":
        config = on_siglip()
        config.dataset = "flickr8k"
        config.loss.update(itc=1.0, itm=1.0, mlm=0.25)
        config.fusion.text_tower = True
        config.update(epochs=2, learning_rate=5e-4)
        return config
    config = base_config(size)
    config.dataset = "coco,visual_genome,sbu,cc3m"
    config.image_size = 224
    config.model.update(text_length=40, drop_path=0.1)
    config.augmentation.flip = size != "tiny"  # as in the release
    config.loss.update(itc=1.0, itm=1.0, mlm=0.25)
    config.steps = 200_000
    config.batch_size = 1024
    config.learning_rate = LEARNING_RATES.get(size, 2e-4)
    config.optimizer.warmup = 2500 / 200_000
    if size == "tiny":  # for a few thousand photos and a CPU
        config.update(
            dataset="flickr8k", tokenizer="learn", image_size=32, steps=1000, batch_size=32
        )
        config.model.update(text_length=20, learned_vocab_size=1024, drop_path=0.0)
        config.augmentation.randaugment = False
        config.learning_rate = 1e-3
        config.optimizer.update(warmup=0.1, clip_norm=1.0)
    return config
