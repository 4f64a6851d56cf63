"""Stage 2: text alone, by MLM, with attention and the vision expert frozen. Set `init_from`.

Presets: base, base_plus, large and tiny. The release gives no learning rate for large.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped

# As in the release, the final norm trains too, though pictures also pass through it.
TRAINED = "word_embedding/|language_type|.*/language/|mlm_head/|relative_bias/text|stack/norm/"


@shipped
def get_config(size: str = "base") -> ConfigDict:
    config = base_config(size)
    config.dataset = "wikibk"
    config.model.update(text_length=196, drop_path=0.1)
    config.loss.mlm = 1.0
    config.steps = 200_000
    config.batch_size = 1024
    config.learning_rate = 2e-4
    config.optimizer.update(warmup=2500 / 200_000, freeze=(f"^(?!{TRAINED})",))
    if size == "tiny":
        config.update(dataset="scenes", tokenizer="learn", steps=500, batch_size=32)
        config.model.update(text_length=24, drop_path=0.0)
        config.learning_rate = 2e-3
        config.optimizer.warmup = 0.1
    return config
