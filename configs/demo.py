"""A tiny VLMo on rendered scenes, with all three objectives: minutes on a laptop."""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config() -> ConfigDict:
    config = base_config("tiny")
    config.dataset = "scenes"
    config.tokenizer = "learn"
    config.image_size = 32
    config.augment = False  # a crop or a flip would move the shapes that a caption places
    config.model.text_length = 16
    config.loss.update(itc=1.0, itm=1.0, mlm=0.25)
    config.steps = 800
    config.batch_size = 32
    config.learning_rate = 2e-3
    config.optimizer.clip_norm = 1.0
    config.eval_every = config.checkpoint_every = 200
    return config
