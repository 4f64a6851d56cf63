"""The start of late fusion's projection, which is fitted in closed form.

All texts' vectors share a few strong directions, which say "this is a sign" or "this is a photo"
and not which words are meant. Left in, they make a picture with words near to every query.
Everyday queries span a few hundred more. Left in, those rank a sign's "girl" above photos of girls.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float

from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.everyday import everyday_queries

FUSION_PROJECTION = "fusion_projection/kernel"
WHITENING_SAMPLES = 1024  # of the training data, whose captions and scene text are encoded
RIDGE, EVERYDAY_RIDGE = 3.0, 0.2  # as multiples of the mean eigenvalue

Matrix = Float[np.ndarray, "width width"]


def fit_fusion_projection(batches: Iterable[Batch], run: Runner) -> Matrix:
    """It whitens the captions and scene text of these batches, and then the everyday queries."""
    texts = list(_texts(batches))
    queries = [run.text(query) for query in everyday_queries()]
    of_texts = whitening(run(Model.encode_text, texts, len(texts)), RIDGE)
    of_queries = whitening(run(Model.encode_text, queries, len(queries)), EVERYDAY_RIDGE)
    return of_texts @ of_queries


def whitening(vectors: Float[np.ndarray, "texts width"], relative_ridge: float) -> Matrix:
    """W = λ (C + λ I)⁻¹, where C is the vectors' second moment, with their mean left in.

    λ is `relative_ridge` times C's mean eigenvalue. t · W s is then t · s after whitening both.
    So only the picture's side needs a projection, and a query's vector stays as it was.
    """
    count, width = vectors.shape
    moment = vectors.T.astype(np.float64) @ vectors / count
    ridge = relative_ridge * np.trace(moment) / width
    return (ridge * np.linalg.inv(moment + ridge * np.eye(width))).astype(np.float32)


def _texts(batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The tokens and the length of each caption, and of each picture's words."""
    for batch in batches:
        if "ocr_found" in batch:
            found = np.asarray(batch.ocr_found)
            yield from zip(np.asarray(batch.tokens), np.asarray(batch.lengths), strict=True)
            tokens, lengths = np.asarray(batch.ocr_tokens), np.asarray(batch.ocr_lengths)
            yield from zip(tokens[found], lengths[found], strict=True)
