"""Retrieval fine-tuning with ITC alone. Set `init_from` to a pre-trained VLMo.

Presets: base, base_plus or large, for COCO; the same with ",flickr30k"; and small, which grows a
VLMo out of DINOv2-small on a CPU.
"""

from ml_collections import ConfigDict

from vlmo_jax import UserError, base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(preset: str = "base") -> ConfigDict:
    size, _, dataset = preset.partition(",")
    config = base_config(size)
    config.dataset = dataset or "coco"
    config.image_size = 384
    config.model.update(text_length=40, drop_path=0.2)
    config.augmentation.flip = size != "small"  # as in the release
    config.loss.itc = 1.0
    config.steps = 3000
    config.batch_size = 3072
    config.learning_rate = 2e-5 if size == "large" else 3e-5
    config.eval_every = config.checkpoint_every = 250
    if dataset not in (("",) if size == "small" else ("", "coco", "flickr30k")):
        raise UserError(f"There is no preset {preset!r}. Use --config.dataset={dataset}.")
    if dataset == "flickr30k":
        config.steps = 1500
        config.model.drop_path = 0.15 if size == "base" else 0.2
    if size == "small":
        config.update(dataset="flickr8k", init_from="facebook/dinov2-small", tokenizer="learn")
        config.update(image_size=112, steps=400, batch_size=48, learning_rate=1e-3, log_every=10)
        config.model.update(text_length=20, text_pooling="mean", drop_path=0.0)
        config.model.learned_vocab_size = 2048
        config.augmentation.update(min_area=0.7, randaugment=False)
        # With so few photos only the text side and the projections can be learned.
        config.optimizer.freeze = (
            "^(?!word_embedding/|language_type|.*/language/|.*_projection/|itc_)",
        )
        config.optimizer.rate_multipliers = (("/language/", 0.1),)
    return config
