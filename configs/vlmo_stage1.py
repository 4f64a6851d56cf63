"""Stage 1: masked image modelling, on BEiT's ImageNet-22k schedule but with a k-means codebook.

Most people skip it, and start stage 2 from a published BEiT, ViT or DINOv2.
Presets: base, base_plus, large and tiny.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(size: str = "base") -> ConfigDict:
    config = base_config(size)
    config.dataset = "imagenet22k"
    config.image_size = 224
    config.augmentation.update(min_area=0.08, flip=size != "tiny", randaugment=False)
    config.model.drop_path = 0.1
    config.loss.mim = 1.0
    config.epochs = 150
    config.batch_size = 2048
    config.learning_rate = 1.5e-3
    config.optimizer.update(
        warmup=0.01, decay="cosine", weight_decay=0.05, beta2=0.999, clip_norm=3
    )
    if size == "large":
        config.model.layer_scale = 1e-5
    if size == "tiny":
        config.update(dataset="scenes", image_size=32, augment=False, steps=500, batch_size=32)
        config.model.update(codebook_size=128, drop_path=0.0)
        config.optimizer.warmup = 0.1
    return config
