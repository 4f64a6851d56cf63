"""What a run's data lacks, said once at its start."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.pipeline.datasets import read_ahead
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.training.logs import say

TEXTS_TRIED = 500  # of a dataset, since each is stored with its pictures


def warn_about_data(config: ConfigDict, samples: Sequence[Samples], model: Bundle) -> None:
    bare = ", ".join(each.split.name for each in samples if not each.split.has_objects)
    if bare and (config.loss.tag or config.loss.mask):
        say(f"No objects in {bare}. `vlmo annotate NAME --objects` adds them.")
    wordless = ", ".join(each.split.name for each in samples if not each.split.has_scene_text)
    if wordless and model.config.scene_text:
        say(
            f"The model reads scene text, but there is none in {wordless}. "
            "`vlmo annotate NAME --ocr` adds it."
        )
    if (total := sum(map(len, samples))) < config.batch_size:
        say(
            f"A batch of {config.batch_size} repeats some of the {total} samples. Copies are not "
            "each other's negatives, but a smaller batch_size would be quicker."
        )
    for each in samples:
        if each.field and model.tokenizer and (cut := _share_cut(each, model.tokenizer)):
            say(
                f"About {cut:.1%} of the {each.field} in {each.split.name} are cut at the "
                f"model's {model.config.text_side.length} tokens."
            )


def _share_cut(samples: Samples, tokenizer: Tokenizer) -> float:
    tried = np.random.default_rng(0).choice(len(samples), min(len(samples), TEXTS_TRIED), False)
    return tokenizer.share_cut(list(read_ahead(lambda n: samples.text(int(tried[n])), len(tried))))
