"""VQA. Set `init_from` to a pre-trained VLMo.

Presets: base, base_plus, large and tiny; and siglip, for fusion layers above frozen SigLIP.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.configs.vlmo_siglip import on_siglip
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(size: str = "base") -> ConfigDict:
    if size == "siglip":
        config = on_siglip()
        config.loss.vqa = 1.0
        config.update(epochs=4, learning_rate=1e-3)
        return config
    config = base_config(size)
    config.dataset = "vqav2"
    config.image_size = 480
    config.model.update(text_length=40, drop_path=0.15)
    config.augmentation.flip = size != "tiny"  # as in the release
    config.loss.vqa = 1.0
    config.epochs = 10
    config.batch_size = 128
    config.learning_rate = 1.5e-5 if size == "large" else 3e-5
    config.optimizer.rate_multipliers = (("vqa_head", 20.0),)
    config.eval_every = config.checkpoint_every = 5000
    if size == "tiny":
        config.update(dataset="scenes", tokenizer="learn", image_size=32, augment=False)
        config.update(steps=1000, batch_size=32, learning_rate=1e-3, eval_every=500)
        config.model.update(text_length=16, drop_path=0.0, min_answer_count=1)
        config.optimizer.update(rate_multipliers=(), clip_norm=1.0)
    return config
