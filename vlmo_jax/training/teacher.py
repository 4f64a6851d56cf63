"""The frozen model that `loss.distill` learns from.

It is a program of its own, which each host runs on its rows before the step. So its weights are
neither constants of the step nor part of a checkpoint.
"""

from collections.abc import Sequence

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.inference.encoder import Encoder, Vectors
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Method
from vlmo_jax.models.model import Model
from vlmo_jax.models.similarity import LOG_SCALE
from vlmo_jax.objectives.distill import TEACHER_INPUTS, TEACHER_VECTORS
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.storage.array_cache import ArrayCache, CacheDisk
from vlmo_jax.storage.digests import digest


class Teacher:
    """Any dual encoder, with its own preprocessing and tokenizer."""

    def __init__(self, settings: Settings) -> None:
        run, _ = open_runner(settings.teacher, dtype=settings.dtype)
        run.require_vectors("A teacher")
        if run.config.scene_text:
            raise UserError("A teacher is shown no scene text. Use one that reads none.")
        self.context = Context(run.config, run.text_tokenizer, exact=run.model.compute.exact)
        self._scale = np.exp(run.params[LOG_SCALE])
        self._run, self._encoder = run, Encoder(run)

    def __call__(self, batch: Batch, disk: CacheDisk | None = None) -> Batch:
        """The batch with the teacher's vectors in the place of its inputs."""
        if not batch.keys() >= set(TEACHER_INPUTS):
            return batch
        frames, tokens, lengths = (batch[name] for name in TEACHER_INPUTS)
        if frames.shape[1] > 1:
            self._run.clip_length(frames.shape[1])  # which refuses more than it knows
        images = self._vectors(Model.encode_visual, list(zip(frames)), disk)
        texts = self._vectors(Model.encode_text, list(zip(tokens, lengths, strict=True)), disk)
        vectors = dict(zip(TEACHER_VECTORS, (self._scale * images, texts), strict=True))
        others = {name: batch[name] for name in batch if name not in TEACHER_INPUTS}
        return Batch(others, batch.skipped) | vectors

    def _vectors(self, method: Method, rows: Sequence[tuple], disk: CacheDisk | None) -> Vectors:
        """With the frozen cache's disk, each is computed once."""
        if not disk:
            return self._run(method, rows, len(rows))
        name = digest(f"{self._encoder.fingerprint} {self._run.model.compute}".encode())
        cache = ArrayCache(disk, name, (self._run.config.embedding_width,), np.dtype(np.float32))

        def compute(missing: list[int]) -> Vectors:
            return self._run(method, (rows[each] for each in missing), len(missing))

        return cache.rows([digest(*row) for row in rows], compute)
