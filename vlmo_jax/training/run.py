"""Everything that a run needs, put together from its settings."""

import itertools
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from clu import parameter_overview
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from vlmo_jax.checkpoints import runs
from vlmo_jax.checkpoints.bundle import (
    Bundle,
    Weights,
    read_description,
    weight_shapes,
    write_description,
)
from vlmo_jax.checkpoints.run_provenance import write_start
from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.cost import peak_flops
from vlmo_jax.distributed.memory import total_bytes
from vlmo_jax.distributed.sharding import batch_sharding, make_mesh, replicated
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.cached_layers import cached_layers
from vlmo_jax.experiment.checks import check
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.data import row_context, skipped_terms, training_data
from vlmo_jax.experiment.freezing import check_frozen, is_addition, optimizer_config, what_is_frozen
from vlmo_jax.experiment.lora import factor_shapes
from vlmo_jax.experiment.loss import loss_config, with_calibration
from vlmo_jax.experiment.optimizer import trainable
from vlmo_jax.experiment.overridden import check_overridden
from vlmo_jax.experiment.schedule import fitted_schedule
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.experiment.start import read_sources, starting_point
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.fusion_layers import MEAN
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.models.similarity import LOG_SCALE, LOGIT_BIAS
from vlmo_jax.objectives import calibration
from vlmo_jax.objectives.heads import fitted_weights, heads_of, weights_of_other_heads
from vlmo_jax.objectives.phases import Terms
from vlmo_jax.objectives.vqa import MEANINGS
from vlmo_jax.parallel import cores
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.batches import batches, largest_row_bytes, stream
from vlmo_jax.pipeline.padding import trimmed
from vlmo_jax.training import workdir
from vlmo_jax.training.data_warnings import warn_about_data
from vlmo_jax.training.filling import fill_pictures, fill_texts
from vlmo_jax.training.fitting import Fitter, step_with
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache
from vlmo_jax.training.logs import Window
from vlmo_jax.training.measuring import answer_meanings, fit_statistics
from vlmo_jax.training.preview import PREVIEW, draw_inputs
from vlmo_jax.training.step import State, from_trees, make_init, state_layout, to_trees
from vlmo_jax.training.teacher import Teacher
from vlmo_jax.training.whitening import FUSION_PROJECTION, WHITENING_SAMPLES, fit_fusion_projection

MAX_WORKERS = 32


class Run:
    """A run's data, model, optimizer and step, and the step that its workdir has reached."""

    def __init__(self, config: ConfigDict, folder: Path, **additions: Any) -> None:
        """Raises for a user's mistake before anything is written.

        `additions` are the objectives, optimizer, evaluators and callbacks that `train` was given.
        """
        settings = read_settings(config, **additions)
        check(settings, jax.device_count())
        self.start = runs.saved_step(folder) or 0
        begun = self.start or runs.saved_step(folder, runs.BEST) is not None
        saved = workdir.read(folder) if begun else {}
        settings = workdir.continued(settings, saved)
        self.folder = folder
        self.mesh = make_mesh(None, settings.sharding, settings.shard_group)
        self.loss = loss_config(settings)
        self._data = training_data(settings, self.loss.objectives)
        self.datasets = self._data.datasets
        self.config = settings = fitted_schedule(settings, self._data.epoch, jax.device_count())

        compute = _compute(settings, saved)
        experiment = workdir.describe(settings, self._data.samples, compute, saved)
        if begun:
            workdir.check_same(folder, experiment)
        bundle, self._fresh = self._resumed() if self.start else self._started()
        self._imported, self.tokenizer = bundle.weights, bundle.tokenizer
        # A start that is already a whole model is scored too, so that the best is never worse.
        self.score_start = not self.start and _is_whole(bundle.config, self._fresh)

        self.optimizer = optimizer_config(settings, self._data.epoch, bundle.config)
        check_frozen(self._fresh, self.optimizer)
        heads = heads_of(bundle.config, self.loss.objectives)
        cached = cached_layers(settings, bundle.config, self.optimizer)
        self.model = Model(bundle.config, compute, heads, cached)
        self.layout = state_layout(bundle.config, self.optimizer, self.mesh)
        loss = with_calibration(self.loss, bundle.config, self.optimizer)
        make = partial(
            step_with, model=self.model, loss=loss, optimizer=self.optimizer, mesh=self.mesh
        )
        self.fitter = Fitter(settings, make, self.layout)
        self.step = self.fitter.given_step  # as the config has it, whether or not that fits
        self._cache: FrozenCache | None = None

        self._context = row_context(settings, bundle.config, self.tokenizer, compute.exact)
        self._teacher = Teacher(settings) if settings.teacher else None
        if self._teacher:
            self._context = replace(self._context, teacher=self._teacher.context)
        self.frames = self._context.frames
        self._batches = partial(
            batches, self._data.sources, self._context, settings.batch_size, settings.seed
        )
        self._open_workdir(experiment, bundle)

    def _resumed(self) -> tuple[Bundle, Sequence[str]]:
        model, tokenizer = read_description(self.folder)
        return Bundle(model, {}, tokenizer), ()

    def _started(self) -> tuple[Bundle, Sequence[str]]:
        """The first model, and the paths of its weights that no checkpoint gives."""
        settings, source = self.config, read_sources(self.config)
        bundle, report = starting_point(settings, self._data.splits, source)
        yielding = check_overridden(settings, source, bundle.config)
        if report.loaded:
            origins = filter(None, [settings.init_from, settings.init_text_from])
            log.info(f"Starting from {' and '.join(origins)}\n{report}")
        if yielding:
            log.info(f"The checkpoint's own take the place of the preset's {', '.join(yielding)}.")
        has_words = any(split.has_scene_text for split in self._data.splits)
        if not has_words and dict(self.loss.weights).keys() == {"ftc"}:
            raise UserError(
                f"loss.ftc needs scene text, and {self._data.splits[0].name} has none. "
                "`vlmo annotate NAME --ocr` adds it."
            )
        return bundle, report.fresh

    def _open_workdir(self, experiment: dict, bundle: Bundle) -> None:
        with hosts.together():
            if hosts.is_leader():
                workdir.record(self.folder, experiment)
            if hosts.is_leader() and not self.start:
                self._describe_new_run(bundle)
        with hosts.together():
            same_start = hosts.leaders_value(self.start) == self.start
            if not same_start or not (self.folder / runs.EXPERIMENT).exists():
                raise UserError(
                    f"The hosts do not share {self.folder}. Use a shared disk, or gs://."
                )
            workdir.check_same(self.folder, experiment)

    def _describe_new_run(self, bundle: Bundle) -> None:
        frozen = what_is_frozen(self.config, bundle.config)
        for notice in (*frozen, *skipped_terms(self._data, self.loss.objectives)):
            log.info(notice)
        warn_about_data(self.config, self._data.samples, bundle)
        write_description(self.folder, bundle.config, self.tokenizer)
        write_start(self.folder, bundle.provenance)
        table = parameter_overview.get_parameter_overview(self.layout.params, include_stats=False)
        (self.folder / "parameters.txt").write_text(table + "\n", encoding="utf-8")
        sources = (source.samples for source in self._data.sources)
        if shown := [each for each in sources if each.clips or each.split.has_objects]:
            draw_inputs(shown, self._context, self.folder / PREVIEW)

    def first_state(self) -> tuple[State, Window]:
        """The latest checkpoint's, or a new one."""
        if self.start:
            window, trees = runs.restore(
                self.folder, runs.LATEST, self.start, **to_trees(self.layout)
            )
            scalars = np.int32(self.start), np.float32(self.optimizer.learning_rate)
            state = from_trees(trees, *jax.device_put(scalars, replicated(self.mesh)))
            self._fill_cache(state.params)
            return state, window

        imported, self._imported = self._imported, {}
        model, seed = self.model.config, self.config.seed
        fresh_modules = {path.partition("/")[0] for path in self._fresh}
        for objective in self.loss.objectives:
            if fresh_modules & objective.heads(model).keys():
                imported |= fitted_weights(objective, model, self._batches(), seed)
        if model.scene_text and model.scene_text.late and FUSION_PROJECTION not in imported:
            imported[FUSION_PROJECTION] = self._first_fusion_projection(imported)
        state = make_init(self.model, self.optimizer, self.mesh)(seed, imported)
        self._fill_cache(state.params)
        return state._replace(params=self._with_measurements(state.params)), {}

    def _fill_cache(self, params: Params) -> None:
        """Before the first step. A run under an epoch, or on many hosts, fills it as it goes."""
        samples_left = (self.optimizer.steps - self.start) * self.config.batch_size
        sees_all = samples_left >= self._data.epoch and jax.process_count() == 1
        if not (self.config.cache_frozen and sees_all):
            return
        cache = self._frozen_cache(params)
        for samples, _ in self._data.sources:
            fill_pictures(cache, samples, self._context)
            if self._passes_text_tower(samples.skipped):
                fill_texts(cache, samples, self._context)

    def _with_measurements(self, params: Params) -> Params:
        """Those that new fusion layers need."""
        fitted: Weights = {}
        if any(path.endswith(MEAN) for path in self._fresh):
            batches = map(self._batches().__getitem__, itertools.count())
            fitted |= fit_statistics(batches, self.runner(params))
        if MEANINGS in self._fresh:
            fitted[MEANINGS] = answer_meanings(self.runner(params))
        weights = flatten_dict(params, sep="/")
        for path in sorted(fitted.keys() & self._fresh):
            weights[path] = jax.device_put(fitted[path], weights[path].sharding)
        return unflatten_dict(weights, sep="/")

    def _first_fusion_projection(self, weights: Weights) -> np.ndarray:
        count = math.ceil(min(WHITENING_SAMPLES, self._data.epoch) / self.config.batch_size)
        log.info(f"Fitting the fusion projection to {count * self.config.batch_size:,} samples.")
        runner = Runner(self.model, unflatten_dict(weights, sep="/"), self.tokenizer)
        return fit_fusion_projection(self._batches()[:count], runner)

    def overview(self) -> str:
        shapes = weight_shapes(self.model.config)
        total = sum(map(math.prod, shapes.values()))
        trained = factor_shapes(
            trainable(shapes, self.optimizer), self.optimizer.adapted, self.config.lora.rank
        )
        learned = sum(map(math.prod, trained.values()))
        return (
            f"{total:,} parameters ({learned:,} trainable), steps {self.start + 1} to "
            f"{self.optimizer.steps} of {self.config.batch_size} samples, on {self.mesh.size} x "
            f"{jax.devices()[0].device_kind} in {self.model.compute.dtype}"
        )

    def batches(self, state: State) -> Generator[Batch, None, None]:
        """The remaining steps' batches, on the devices."""
        workers = self.config.workers
        if workers is None:  # on a CPU the step itself needs the cores
            workers = 0 if jax.default_backend() == "cpu" else min(cores() - 1, MAX_WORKERS)
        sharding = batch_sharding(self.mesh)
        own_rows = hosts.rows_of_host(sharding, self.config.batch_size).tolist()
        remaining = self._batches(own_rows)[self.start : self.optimizer.steps]
        batch_bytes = 0
        if workers:  # only their shared memory depends on it, and it decodes a row of each source
            batch_bytes = len(own_rows) * largest_row_bytes(self._data.sources, self._context)

        def to_devices(batch: Batch) -> Batch:
            return hosts.to_devices(sharding, trimmed(batch, self.model.config.text))

        cache = self._frozen_cache(state.params) if self.config.cache_frozen else None
        disk = cache.disk if cache else None
        if not (cache or self._teacher):
            yield from stream(remaining, workers, to_devices, batch_bytes)
            return
        # The cache and the teacher run programs of their own, so they stay in the step's thread.
        with closing(stream(remaining, workers, lambda batch: batch, batch_bytes)) as on_host:
            for batch in on_host:
                if cache:
                    batch = cache(batch, texts=self._passes_text_tower(batch.skipped))
                yield to_devices(self._teacher(batch, disk) if self._teacher else batch)

    def _passes_text_tower(self, skipped: Sequence[str]) -> bool:
        fed = [each for each in self.loss.objectives if each.name not in skipped]
        fused = self.model.config.fuses_text_tower and any(each.uses_text_tower for each in fed)
        return fused or any(each.uses_dual_encoder for each in fed)

    def runner(self, params: Params) -> Runner:
        """For validation, on the run's own devices."""
        if self.config.cache_frozen:
            cache = self._frozen_cache(params)
            return CachedRunner(cache, self.model, params, self.tokenizer, self.mesh)
        return Runner(self.model, params, self.tokenizer, mesh=self.mesh)

    def _frozen_cache(self, params: Params) -> FrozenCache:
        if self._cache:
            return self._cache
        weights = flatten_dict(params, sep="/")
        learned = trainable(weights, self.optimizer)
        frozen = {path: weight for path, weight in weights.items() if path not in learned}
        # An anchor that loses objects at random seldom comes twice, and would only fill the disk.
        objects_repeat = not self.config.objects.drop
        frozen, reserve = hosts.copy_to_host(frozen), self._checkpoint_bytes()
        self._cache = FrozenCache(self.model, frozen, objects_repeat, reserve)
        image, text = self.model.cached_layers
        log.info(f"Caching {image} vision layers and {text} text layers in {self._cache.folder}.")
        if self.config.augment:
            log.info(
                "With cache_frozen, pictures are shown as in evaluation, so augment has no effect."
            )
        if not objects_repeat and (self.config.loss["tag"] or self.config.loss["mask"]):
            log.info(
                "Anchors and tags run through every layer. Set objects.drop=0 to cache them too."
            )
        return self._cache

    def _checkpoint_bytes(self) -> int:
        """The most that the workdir holds: of each series, also a spare and one being written."""
        state, params = total_bytes(self.layout), total_bytes(self.layout.params)
        return (self.config.keep_checkpoints + 2) * state + 3 * params

    def take_step(self, state: State, batch: Batch) -> tuple[State, Terms]:
        """The next state and the metrics, by a step that fits in memory. It donates the state."""
        state, metrics = self.fitter(state, batch).take(state, batch, self.config.seed)
        if (error := metrics.get(calibration.BiasError.name)) is not None:
            bias = calibration.corrected(state.params[LOGIT_BIAS], error)
            state = state._replace(params=state.params | {LOGIT_BIAS: bias})
        return state, metrics

    def least_seconds(self, state: State, batch: Batch) -> float:
        """What the step's matrix products take at the devices' peak rate."""
        peak = self.mesh.size * peak_flops(self.model.compute.dtype)
        return self.fitter(state, batch).flops / peak


def _is_whole(model: ModelConfig, fresh: Sequence[str]) -> bool:
    """Scene text and time start with no effect, or are fitted, and no task reads a user's head."""
    unread = {LOG_SCALE, LOGIT_BIAS, *weights_of_other_heads(model, heads_of(model))}
    return all(path in unread or is_addition(path, model) for path in fresh)


def _compute(settings: Settings, saved: dict[str, Any]) -> Compute:
    """`auto` means on every host what it means on the first, or what it meant before a resume."""
    compute = choose_compute(settings.dtype, settings.deterministic)
    if settings.dtype != "auto":
        return compute
    dtype, exact = hosts.gather(saved.get(workdir.COMPUTE) or (compute.dtype, compute.exact))[0]
    return replace(choose_compute(dtype, settings.deterministic), exact=exact)
