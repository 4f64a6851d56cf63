"""Fine-tunes any checkpoint for retrieval on your own pictures and captions.

    vlmo train --config=finetune --config.dataset=mine --workdir=runs/mine

Architecture, tokenizer, preprocessing and temperature come from `init_from`.

Presets: full, which trains every weight; and laptop, which trains the top of SigLIP on a CPU.
"""

from ml_collections import ConfigDict

from vlmo_jax import UserError, base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(preset: str = "full") -> ConfigDict:
    if preset not in ("full", "laptop"):
        raise UserError(f"Unknown preset {preset!r}. Choose full or laptop.")
    config = base_config()
    config.init_from = "google/siglip-base-patch16-224"
    config.loss.itc = 1.0
    config.epochs, config.min_steps = 3, 50
    config.batch_size = 32
    config.learning_rate = 1e-5
    config.optimizer.update(decay="cosine", clip_norm=1.0)
    # Gentle crops, because a caption may speak of anything in its picture.
    config.augmentation.update(min_area=0.8, randaugment=False)
    config.log_every = 10
    config.eval_every = config.checkpoint_every = 200
    if preset == "laptop":
        # The vision tower's pooling and the last text layer learn, and all below them is cached.
        config.optimizer.update(freeze_layers=11, freeze=("^stack/layer_",))
        config.update(cache_frozen=True, augment=False)
        config.update(epochs=2, batch_size=256, learning_rate=1e-4, eval_every=50)
        # The temperature has to move far in few steps, and the pooling gains from a higher rate.
        # The text layer stays slow, or it would learn the captions by heart.
        faster = ("log_scale", 1000.0), ("^vision_(pool|projection)", 10.0)
        # Data that SigLIP knows well has a low loss, and then gets small steps.
        config.optimizer.update(rate_multipliers=faster, full_rate_loss=2.0)
    return config
