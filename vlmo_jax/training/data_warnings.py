"""What a run's data lacks, said once at its start."""

from collections.abc import Sequence

import numpy as np

from vlmo_jax.build.settings import Settings
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.pipeline.datasets import read_ahead
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.training.logs import say

TEXTS_TRIED = 500  # of a dataset, since each is stored with its pictures


def warn_about_data(config: Settings, samples: Sequence[Samples], model: Bundle) -> None:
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
        if each.field and model.tokenizer:
            _warn_about_texts(each, model.tokenizer, model.config.text_side.length)


def _warn_about_texts(samples: Samples, tokenizer: Tokenizer, length: int) -> None:
    count = min(len(samples), TEXTS_TRIED)
    tried = np.random.default_rng(0).choice(len(samples), count, replace=False)
    texts = list(read_ahead(lambda n: samples.text(int(tried[n])), count))
    which = f"of the {samples.field} in {samples.split.name}"
    if cut := tokenizer.share_cut(texts):
        say(f"About {cut:.1%} {which} are cut at the model's {length} tokens.")
    if unreadable := [text for text in texts if tokenizer.unreadable(text)]:
        say(
            f"Warning: the tokenizer cannot read about {len(unreadable) / count:.1%} {which}, "
            f"such as {unreadable[0][:40]!r}. The model cannot tell such texts apart. Start from "
            "a model of their language, or train a new one with tokenizer=learn."
        )
