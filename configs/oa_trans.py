"""OA-Trans: a space-time ViT and DistilBERT, taught by objects.

Presets: pretrain; msrvtt, msvd, didemo or lsmdc, for fine-tuning; tiny, on rendered clips; laptop,
which adapts SigLIP to your clips on a CPU; and siglip, which puts all of the paper's method on
SigLIP's top layers. Add ",clip" to pretrain to start from CLIP, ",12f" to a benchmark for 12
frames, and ",time" to laptop for attention across frames.

The paper gives no batch size, rate or temperature. These are from the authors' code.
"""

from ml_collections import ConfigDict

from vlmo_jax import UserError, base_config
from vlmo_jax.experiment.config import shipped

BENCHMARKS = ("msrvtt", "msvd", "didemo", "lsmdc")
SMALL = ("tiny", "siglip", "laptop", "laptop,time")
PAPER = ("pretrain", "pretrain,clip", *BENCHMARKS, *(f"{name},12f" for name in BENCHMARKS))
LOSS = {"itc": 2.0, "tag": 0.5, "mask": 0.5}  # itc is the mean of two directions; the paper sums


@shipped
def get_config(preset: str = "pretrain") -> ConfigDict:
    if preset not in (*SMALL, *PAPER):
        raise UserError(f"Unknown preset {preset!r}. Choose {', '.join((*SMALL, *PAPER))}.")
    name, _, variant = preset.partition(",")
    if name == "tiny":
        return _tiny()
    if name == "siglip":
        return _siglip()
    if name == "laptop":
        return _laptop(time=variant == "time")
    config = base_config()
    config.model.update(temperature=0.05, text_length=64)
    config.augmentation.randaugment = False
    config.optimizer.update(decay="cosine", warmup=0.0, weight_decay=0.0, beta2=0.999)
    config.optimizer.freeze = ("itc_log_scale",)
    if name in BENCHMARKS:  # `init_from` has to name the pre-trained model
        config.update(dataset=name, batch_size=64, learning_rate=3e-5)
        config.epochs = 5 if name in ("msrvtt", "msvd") else 20  # an epoch shows every caption
        config.augmentation.flip = True  # as in the authors' code, which pre-trains without
        config.video.frames = 12 if variant else 8
        config.loss.itc = LOSS["itc"]
        return config
    config.update(dataset="webvid:1,cc3m:1", epochs=128, batch_size=1024, learning_rate=2e-4)
    config.init_from = "openai/clip-vit-base-patch16" if variant else "google/vit-base-patch16-224"
    config.init_text_from = "distilbert/distilbert-base-uncased"
    config.model.update(projections="frozen_in_time", embedding_width=256)
    config.video.update(frames=4, layers=12)
    config.loss.update(LOSS)
    return config


def _tiny() -> ConfigDict:
    config = base_config("tiny")
    config.update(dataset="scenes_clips", tokenizer="learn", image_size=32, augment=False)
    config.update(steps=600, batch_size=32, learning_rate=1e-3, eval_every=200)
    config.model.update(layers=2, text_length=12, text_pooling="mean")
    config.video.update(frames=4, layers=2)
    config.loss.update(LOSS)
    config.optimizer.clip_norm = 1.0
    return config


def _siglip() -> ConfigDict:
    """Trains the top two layers of each tower, which are the ones that get time."""
    config = base_config()
    config.update(init_from="google/siglip-base-patch16-224", epochs=1, batch_size=16)
    config.update(learning_rate=1e-5, log_every=5, eval_every=50, checkpoint_every=50)
    config.video.update(frames=4, layers=2)
    config.loss.update(LOSS)
    config.augmentation.update(min_area=0.8, randaugment=False)
    config.optimizer.update(decay="cosine", clip_norm=1.0, freeze_layers=10)
    config.optimizer.rate_multipliers = (("/time", 10.0),)
    return config


def _laptop(time: bool) -> ConfigDict:
    """Trains the pooling of each frame and the last text layer. All below them is cached."""
    config = base_config()
    config.update(init_from="google/siglip-base-patch16-224", cache_frozen=True, augment=False)
    config.update(epochs=1, batch_size=32, learning_rate=3e-5)
    config.update(log_every=5, eval_every=15, checkpoint_every=50)
    config.loss.itc = LOSS["itc"]
    config.optimizer.update(decay="cosine", clip_norm=1.0, freeze_layers=11)
    config.video.frames = 4
    if time:  # the last vision layer gets attention across frames, and learns
        config.video.layers = 1
        config.optimizer.rate_multipliers = (("/time", 10.0),)
    else:
        config.optimizer.freeze = ("^stack/",)
    # For a run that turns on loss.tag or loss.mask: one anchor a clip, which the cache can hold.
    config.objects.update(drop=0.0, shift=False)
    return config
