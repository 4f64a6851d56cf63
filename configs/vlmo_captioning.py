"""Captioning. Set `init_from` to a pre-trained VLMo.

Presets: base, base_plus and large, for COCO; small, which grows a captioner out of DINOv2-small on
a CPU; and tiny, for rendered scenes.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped

# With so few photos, what the pictures pass through stays as it is, but for the top attention.
SMALL_TRAINS = (
    "word_embedding/|language_type|.*/language/|mlm_head/|stack/norm/|stack/layer_(8|9|10|11)/att"
)


@shipped
def get_config(size: str = "base") -> ConfigDict:
    config = base_config(size)
    config.dataset = "coco"
    config.image_size = 480
    config.model.update(text_length=40, drop_path=0.15)
    config.loss.caption = 1.0
    config.epochs = 10
    config.batch_size = 256
    config.learning_rate = 1.5e-5 if size == "large" else 3e-5
    config.eval_every = config.checkpoint_every = 2000
    if size == "small":
        config.update(dataset="flickr8k", init_from="facebook/dinov2-small", tokenizer="learn")
        config.update(image_size=98, steps=600, batch_size=16, learning_rate=1e-3)
        config.update(log_every=10, eval_every=200, checkpoint_every=200)
        config.model.update(text_length=20, learned_vocab_size=2048, vl_layers=0, drop_path=0.0)
        config.model.hinted_masks = True
        config.augmentation.update(min_area=0.7, randaugment=False)
        config.optimizer.update(warmup=0.05, clip_norm=1.0, freeze=(f"^(?!{SMALL_TRAINS})",))
        config.optimizer.rate_multipliers = (("/language/|/attention", 0.2), ("mlm_head/out", 2.0))
    if size == "tiny":
        config.update(dataset="scenes", tokenizer="learn", image_size=32, augment=False)
        config.update(steps=600, batch_size=32, learning_rate=2e-3, eval_every=300)
        config.model.update(text_length=16, drop_path=0.0)
        config.optimizer.clip_norm = 1.0
    return config
