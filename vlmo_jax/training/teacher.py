"""The frozen model that `loss.distill` learns from.

It is a program of its own, which each host runs on its rows before the step. So its weights are
neither constants of the step nor part of a checkpoint.
"""

import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.inference.model import open_runner
from vlmo_jax.models.model import TOWERS, CachedLayers, Model
from vlmo_jax.models.similarity import LOG_SCALE
from vlmo_jax.objectives.distill import TEACHER_INPUTS, TEACHER_VECTORS
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache


class Teacher:
    """Any dual encoder, with its own preprocessing and tokenizer."""

    def __init__(self, settings: Settings) -> None:
        run, _ = open_runner(settings.teacher, dtype=settings.dtype)
        run.require_vectors("A teacher")
        if run.config.scene_text:
            raise UserError("A teacher is shown no scene text. Use one that reads none.")
        self.context = Context(run.config, run.text_tokenizer, exact=run.model.compute.exact)
        self._scale = np.exp(run.params[LOG_SCALE])
        if settings.cache_frozen:  # every picture then comes again with the same pixels
            layers = {name: tower.separable_layers(run.config) for name, tower in TOWERS.items()}
            model = run.model.clone(cached_layers=CachedLayers(**layers))
            cache = FrozenCache(model, flatten_dict(run.params, sep="/"))
            run = CachedRunner(cache, model, run.params, run.tokenizer)
        self._run = run

    def __call__(self, batch: Batch) -> Batch:
        """The batch with the teacher's vectors in the place of its inputs."""
        if not batch.keys() >= set(TEACHER_INPUTS):
            return batch
        frames, tokens, lengths = (batch[name] for name in TEACHER_INPUTS)
        if frames.shape[1] > 1:
            self._run.clip_length(frames.shape[1])  # which refuses more than it knows
        images = self._run(Model.encode_visual, zip(frames), batch.size)
        texts = self._run(Model.encode_text, zip(tokens, lengths, strict=True), batch.size)
        vectors = dict(zip(TEACHER_VECTORS, (self._scale * images, texts), strict=True))
        others = {name: batch[name] for name in batch if name not in TEACHER_INPUTS}
        return Batch(others, batch.skipped) | vectors
