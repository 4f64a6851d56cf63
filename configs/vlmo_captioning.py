"""Captioning. Set `init_from` to a pre-trained VLMo.

Presets: base, base_plus and large, for COCO; tiny, for rendered scenes; and siglip, which trains
fusion layers above frozen SigLIP on a CPU.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.configs.vlmo_siglip import on_siglip
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(size: str = "base") -> ConfigDict:
    if size == "siglip":
        config = on_siglip()
        config.dataset = "flickr8k"
        config.loss.caption = 1.0
        return config
    config = base_config(size)
    config.dataset = "coco"
    config.image_size = 480
    config.model.update(text_length=40, drop_path=0.15)
    config.loss.caption = 1.0
    config.epochs = 10
    config.batch_size = 256
    config.learning_rate = 1.5e-5 if size == "large" else 3e-5
    config.eval_every = config.checkpoint_every = 2000
    if size == "tiny":
        config.update(dataset="scenes", tokenizer="learn", image_size=32, augment=False)
        config.update(steps=600, batch_size=32, learning_rate=2e-3, eval_every=300)
        config.model.update(text_length=16, drop_path=0.0)
        config.optimizer.clip_norm = 1.0
    return config
