"""One model on frozen SigLIP that finds, answers and describes. It trains on a laptop.

    vlmo train --config=vlmo_siglip --config.dataset=captions,questions --workdir=runs/mine

The `siglip` presets of vlmo_captioning, vlmo_vqa, vlmo_nlvr2 and vlmo_pretrain start from it.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config() -> ConfigDict:
    config = on_siglip()
    config.loss.update(caption=1.0, vqa=1.0)
    config.update(epochs=5, learning_rate=1.5e-3)
    return config


def on_siglip() -> ConfigDict:
    """Fusion layers above locked towers, with no loss yet."""
    config = base_config()
    config.init_from = "google/siglip-base-patch16-224"
    config.fusion.update(layers=2, grid=2, text_length=24, text_tower=False, dropout=0.5)
    config.update(cache_frozen=True, augment=False, label_smoothing=0.1)
    config.update(epochs=8, min_steps=200, batch_size=64, learning_rate=2e-3)
    config.update(log_every=10, eval_every=200, checkpoint_every=1000, keep_checkpoints=1)
    config.model.min_answer_count = 2
    config.optimizer.update(
        lock="both", decay="cosine", warmup=0.05, weight_decay=0.1, clip_norm=1.0
    )
    return config
