"""Fine-tunes any checkpoint for retrieval on your own pictures and captions.

    vlmo train --config=finetune --config.dataset=mine --workdir=runs/mine

Architecture, tokenizer, preprocessing and temperature come from `init_from`.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.init_from = "google/siglip-base-patch16-224"
    config.loss.itc = 1.0
    config.epochs = 3
    config.batch_size = 32
    config.learning_rate = 1e-5
    config.optimizer.update(decay="cosine", clip_norm=1.0)
    # Gentle crops and no flips, because captions speak of left and right and of printed words.
    config.augmentation.update(min_area=0.8, flip=False, randaugment=False)
    config.log_every = 10
    config.eval_every = config.checkpoint_every = 200
    return config
