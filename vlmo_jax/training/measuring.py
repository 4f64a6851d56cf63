"""What new fusion layers measure before they train: their inputs, and their answers' meanings."""

from collections.abc import Iterable
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vlmo_jax.checkpoints.bundle import Weights
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.fusion_layers import DEVIATION, MEAN, PREFIX
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.pipeline.batch import Batch

SAMPLES = 256
LEAST_DEVIATION = 0.1  # as a share of the mean deviation, so that no constant channel is blown up

Moments = dict[str, Float[Array, "batch 2 channels"]]  # of x and of x², by the adapter's name


def fit_statistics(batches: Iterable[Batch], run: Runner) -> Weights:
    """By path. Of a clip it takes the first frame, so that all rows have one shape."""
    endless = (
        (Batch({"frames": frames[:1], "tokens": tokens, "lengths": length}),)
        for batch in batches
        if "frames" in batch and "tokens" in batch
        for frames, tokens, length in zip(batch.frames, batch.tokens, batch.lengths, strict=True)
    )
    rows = list(islice(endless, SAMPLES))
    fitted = {}
    for name, moments in run.joined(measure_inputs, rows.__getitem__, len(rows)).items():
        mean, mean_square = moments.mean(axis=0, dtype=np.float64)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 1e-12))
        fitted[f"{PREFIX}{name}/{MEAN}"] = mean
        fitted[f"{PREFIX}{name}/{DEVIATION}"] = np.maximum(
            deviation, LEAST_DEVIATION * deviation.mean()
        )
    return jax.tree.map(lambda each: each.astype(np.float32), fitted)


def measure_inputs(model: Model, batch: Batch) -> Moments:
    fusion, length = model.fusion, model.config.fused_text_length
    is_text = (jnp.arange(length) < batch.lengths[:, None])[..., None]

    def moments(x: Array, where: Array | None = None) -> Array:
        return jnp.stack([x.mean(axis=1, where=where), (x * x).mean(axis=1, where=where)], axis=1)

    cells, _, vector = fusion.seen(batch.frames, None, batch.get("cached_image"))
    words = model.text_tower.word_embedding.lookup(batch.tokens[:, :length])
    measured = {
        "cell": moments(cells),
        "picture_vector": moments(vector[:, None]),
        "word": moments(words, is_text),
        "written_word": moments(words, is_text),
    }
    if not fusion.config.text_tower:
        return measured
    tokens, vector = fusion.read(batch.tokens, batch.lengths, None, batch.get("cached_text"))
    return measured | {"token": moments(tokens, is_text), "text_vector": moments(vector[:, None])}


def answer_meanings(run: Runner) -> Float[np.ndarray, "answers channels"]:
    """Each answer's mean word embedding and its vector, standardised over all answers."""
    answers = run.config.answers
    meanings = run(_meanings, lambda number: run.text(answers[number]), len(answers))
    return (meanings - meanings.mean(axis=0)) / np.maximum(meanings.std(axis=0), 1e-6)


def _meanings(model: Model, ids: TokenIds, lengths: Lengths) -> Float[Array, "batch channels"]:
    is_text = (jnp.arange(ids.shape[1]) < lengths[:, None])[..., None]
    words = model.text_tower.word_embedding.lookup(ids).mean(axis=1, where=is_text)
    return jnp.concatenate([words, model.encode_text(ids, lengths)], axis=1)
