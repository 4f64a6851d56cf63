"""Our models, as the encoders that the Massive Text Embedding Benchmark (`mteb`) scores."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder, Vectors
from vlmo_jax.inference.model import LoadedModel
from vlmo_jax.inference.small_vectors import check_dimensions, unit_length


class MtebEncoder:
    """Wraps a loaded model for `mteb.evaluate`. `name` is what mteb files its results under.

    A query or a document with both a text and a picture gets the sum of their unit vectors.
    """

    def __init__(
        self, model: LoadedModel, name: str = "vlmo-jax/model", dimensions: int | None = None
    ) -> None:
        try:
            from mteb.models import ModelMeta
        except ImportError as error:
            raise UserError("This needs mteb: pip install 'vlmo-jax[mteb]'.") from error
        if not isinstance(model, LoadedModel):
            raise UserError("MtebEncoder takes a model, as `vlmo_jax.load` gives it.")
        run, config = model._run, model._run.config
        run.refuse_own_similarity("mteb")
        if dimensions is not None:
            check_dimensions(dimensions, config.embedding_width)
        self._model, self._dimensions = model, dimensions
        self._width = dimensions or config.embedding_width
        self._towers = {"text": config.text, "image": config.vision}
        known = {
            "name": name,
            # mteb keeps results by name and revision, and would give new weights the old scores.
            "revision": f"{Encoder(run).fingerprint}-{run.model.compute.dtype}-{self._width}",
            "modalities": [kind for kind, tower in self._towers.items() if tower],
            "embed_dim": self._width,
            "max_tokens": config.text.length if config.text else None,
        }
        self.mteb_model_meta = ModelMeta.create_empty(known)

    def encode(self, inputs: Iterable[Mapping[str, Any]], **_: Any) -> Vectors:
        """`inputs` are mteb's batches. Its tasks' instructions mean nothing to these models."""
        batches = map(self._encode_batch, inputs)
        return np.concatenate([np.empty((0, self._width), np.float32), *batches])

    def _encode_batch(self, batch: Mapping[str, Sequence[Any]]) -> Vectors:
        kinds = [kind for kind, tower in self._towers.items() if tower and kind in batch]
        if not kinds:
            raise UserError(f"The model reads none of this task's inputs: {', '.join(batch)}.")
        vectors = np.zeros((len(batch[kinds[0]]), self._width), np.float32)
        for kind in kinds:
            embed = self._model.embed_texts if kind == "text" else self._model.embed_images
            # Where a task mixes the two kinds, a row may lack one.
            rows = [n for n, item in enumerate(batch[kind]) if item is not None and item != ""]
            vectors[rows] += embed([batch[kind][n] for n in rows], dimensions=self._dimensions)
        return unit_length(vectors)

    def similarity(self, embeddings1: Any, embeddings2: Any) -> Any:
        """The cosine of each with each."""
        from mteb.similarity_functions import cos_sim

        return cos_sim(embeddings1, embeddings2)

    def similarity_pairwise(self, embeddings1: Any, embeddings2: Any) -> Any:
        """The cosine of each with the one at its own place."""
        from mteb.similarity_functions import pairwise_cos_sim

        return pairwise_cos_sim(embeddings1, embeddings2)
