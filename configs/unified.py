"""The three papers in one model: VLMo's experts, ViSTA's scene text, OA-Trans's time and objects.

Presets: tiny, on rendered scenes, signs and clips; or base, base_plus or large, for your own
mixture, named in `dataset`. A batch feeds whichever terms its data allows.
"""

from ml_collections import ConfigDict

from vlmo_jax import base_config
from vlmo_jax.experiment.config import shipped


@shipped
def get_config(size: str = "tiny") -> ConfigDict:
    config = base_config(size)
    config.loss.update(itc=1.0, itm=1.0, ftc=0.1, tag=0.25, mask=0.25)  # each paper's ratio to itc
    config.scene_text.update(layers=4, length=30, ranking="switch")
    config.video.update(frames=4, layers=config.model.layers)
    config.model.update(text_length=40, embedding_width=256)
    config.epochs = 10
    config.optimizer.clip_norm = 1.0
    if size == "tiny":
        config.update(tokenizer="learn", image_size=32, augment=False, eval_every=500)
        # Reading is the slowest to learn, and the signs' shapes teach the other two as well.
        config.dataset = "scenes_hard:3,scenes_signs:22,scenes_clips:4"
        config.update(steps=2900, epochs=0.0, batch_size=32, learning_rate=1e-3)
        config.model.update(patch_size=16, text_length=24, text_pooling="mean")
        config.model.embedding_width = None
        config.scene_text.update(layers=2, encoder_layers=1, length=8)
        config.video.layers = 2
        config.loss.ftc = 1.0  # from random weights, 0.1 is too weak to teach reading
    return config
