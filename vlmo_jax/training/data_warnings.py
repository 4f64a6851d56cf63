"""What a run's data lacks, said once at its start."""

from collections.abc import Sequence

import numpy as np

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer

TEXTS_TRIED = 500  # of a dataset, since each is stored with its pictures


def warn_about_data(config: Settings, samples: Sequence[Samples], model: Bundle) -> None:
    if model.config.scene_text or model.config.sign_slots:
        _check_ocr(list({each.name: each.split for each in samples}.values()))
    if (total := sum(map(len, samples))) < config.batch_size:
        log.info(
            f"A batch of {config.batch_size} repeats some of the {total} samples. Copies are not "
            "each other's negatives, but a smaller batch_size would be quicker."
        )
    for each in samples:
        if each.has_texts and model.tokenizer:
            length = model.config.fused_text_length
            _warn_about_texts(each, model.tokenizer.with_length(length), length)


def _check_ocr(splits: Sequence[Split]) -> None:
    """In a mixture, datasets without OCR teach the model to do without words, as in ViSTA."""
    unread = [split.name for split in splits if not split.ocr_done]
    advice = "`vlmo annotate NAME --ocr` adds it."
    if len(unread) == len(splits):
        raise UserError(
            f"The model reads scene text, and {', '.join(unread)} has no OCR, so training would "
            f"never show it a word. {advice}"
        )
    if unread:
        log.info(f"The pictures of {', '.join(unread)} are read without their scene text. {advice}")


def _warn_about_texts(samples: Samples, tokenizer: Tokenizer, length: int) -> None:
    count = min(len(samples), TEXTS_TRIED)
    tried = np.random.default_rng(0).choice(len(samples), count, replace=False)
    texts = list(read_ahead(samples.text, tried.tolist()))
    which = f"of the {samples.field} in {samples.split.name}"
    if cut := tokenizer.share_cut(texts):
        log.warning(f"about {cut:.1%} {which} are cut at the model's {length} tokens.")
    if unreadable := [text for text in texts if tokenizer.unreadable(text)]:
        log.warning(
            f"the tokenizer cannot read about {len(unreadable) / count:.1%} {which}, "
            f"such as {unreadable[0][:40]!r}. The model cannot tell such texts apart. Start from "
            "a model of their language, or train a new one with tokenizer=learn."
        )
