"""Everything that a run needs, put together from its config."""

import math
import re
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from clu import parameter_overview
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from vlmo_jax.build import settings
from vlmo_jax.build.optimizer import CODEBOOK, trainable
from vlmo_jax.build.start import starting_point
from vlmo_jax.checkpoints import runs
from vlmo_jax.checkpoints.bundle import Bundle, read_description, weight_shapes, write_description
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.cost import matrix_flops, peak_flops
from vlmo_jax.distributed.sharding import batch_sharding, make_mesh, replicated
from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import default_frames
from vlmo_jax.models.attention import choose_compute
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.loss import Batch
from vlmo_jax.pipeline.augment import Augmentation
from vlmo_jax.pipeline.batches import Source, batches, parse_mixture, stream
from vlmo_jax.pipeline.datasets import cores, open_datasets
from vlmo_jax.pipeline.padding import trimmed
from vlmo_jax.pipeline.rows import RowMaker
from vlmo_jax.pipeline.samples import Samples, describe_inputs
from vlmo_jax.training import workdir
from vlmo_jax.training.codebook import fit_codebook
from vlmo_jax.training.data_warnings import warn_about_data
from vlmo_jax.training.logs import Window, say
from vlmo_jax.training.preview import PREVIEW, draw_inputs
from vlmo_jax.training.step import State, make_init, make_step, state_layout

ADDITION = re.compile("^aggregation/|^fusion_|/time")  # scene text and time start with no effect


class Run:
    def __init__(self, config: ConfigDict, folder: Path) -> None:
        """Raises for a user's mistake before anything is compiled or written."""
        settings.check(config, jax.device_count())
        self.config, self.folder = config, folder
        self.mesh = make_mesh(None, config.sharding, config.shard_group)
        loss, mixture = settings.loss_config(config), parse_mixture(config.dataset)
        self.datasets = open_datasets(mixture, config.data_dir)
        samples = [Samples(each["train"], tuple(dict(loss.weights))) for each in self.datasets]
        sources = [
            Source(part, weight * len(part) / len(whole) if weight else len(part))
            for whole, weight in zip(samples, mixture.values(), strict=True)
            for part in whole.by_shape()
        ]
        for term, _ in loss.weights:
            if not any(term in each.terms for each in samples):
                raise UserError(f"No dataset feeds loss.{term}: {describe_inputs(term)}.")
        objects = settings.object_options(config)
        if objects.change_main_streams and not any(each.split.has_objects for each in samples):
            raise UserError(
                "objects.tags and objects.visual need objects: run `vlmo annotate NAME --objects`."
            )

        self.start = runs.saved_step(folder) or 0
        experiment = workdir.describe(config, samples)
        if self.start or runs.saved_step(folder, runs.BEST) is not None:
            workdir.check_same(folder, experiment)
        fresh: tuple[str, ...] = ()
        if self.start:
            model, tokenizer = read_description(folder)
            bundle = Bundle(model, {}, tokenizer)
        else:
            bundle, report = starting_point(config, [each.split for each in samples])
            fresh = report.fresh
            if report.loaded:
                origins = filter(None, [config.init_from, config.init_text_from])
                say(f"Starting from {' and '.join(origins)}\n{report}")
        wordless = not any(each.split.has_scene_text for each in samples)
        if bundle.config.scene_text and wordless and not config.loss.itc:
            raise UserError(
                f"loss.ftc needs scene text, and {samples[0].split.name} has none. "
                "`vlmo annotate NAME --ocr` adds it."
            )
        self._imported, self.tokenizer = bundle.weights, bundle.tokenizer

        epoch, paths = sum(map(len, samples)), weight_shapes(bundle.config)
        self.optimizer = settings.optimizer_config(config, epoch, paths)
        settings.check_frozen(fresh, self.optimizer)
        # A start that is already a whole model is scored too, so that the best is never worse.
        self.score_start = not self.start and all(map(ADDITION.search, fresh))
        self.model = Model(bundle.config, replace(choose_compute(config.dtype), remat=config.remat))
        self.step = make_step(self.model, loss, self.optimizer, self.mesh)
        augmentation = Augmentation(**config.augmentation) if config.augment else None
        self.frames = config.video.frames or default_frames(bundle.config.vision)
        make_row = RowMaker(bundle.config, self.tokenizer, augmentation, self.frames, objects)
        self._batches = partial(batches, sources, make_row, config.batch_size, config.seed)
        self._flops: dict[tuple, float] = {}

        shown = [s.samples for s in sources if s.samples.clips or s.samples.split.has_objects]
        with hosts.together():
            if hosts.is_leader():
                workdir.record(folder, experiment)
            if hosts.is_leader() and not self.start:
                warn_about_data(config, samples, bundle)
                write_description(folder, bundle.config, self.tokenizer)
                (folder / "parameters.txt").write_text(self._parameter_table(), encoding="utf-8")
                if shown:
                    draw_inputs(shown, make_row, folder / PREVIEW)
        with hosts.together():
            same_start = hosts.leaders_value(self.start) == self.start
            if not same_start or not (folder / runs.EXPERIMENT).exists():
                raise UserError(f"The hosts do not share {folder}. Use a shared disk, or gs://.")
            workdir.check_same(folder, experiment)

    @property
    def _layout(self) -> State:
        return state_layout(self.model.config, self.optimizer, self.mesh)

    def _parameter_table(self) -> str:
        params = self._layout.params
        return parameter_overview.get_parameter_overview(params, include_stats=False) + "\n"

    def first_state(self) -> tuple[State, Window]:
        """The latest checkpoint's, or a new one."""
        if self.start:
            trees = {"params": self._layout.params, "optimizer": self._layout.optimizer}
            window, trees = runs.restore(self.folder, runs.LATEST, self.start, **trees)
            step = jax.device_put(np.int32(self.start), replicated(self.mesh))
            return State(step, **trees), window

        imported, self._imported = self._imported, {}
        model, seed = self.model.config, self.config.seed
        if "mim" in model.heads and CODEBOOK not in imported:
            size = model.codebook_size
            imported[CODEBOOK] = fit_codebook(self._batches(), model.vision_side, size, seed)
        return make_init(self.model, self.optimizer, self.mesh)(seed, imported), {}

    def overview(self) -> str:
        params = flatten_dict(self._layout.params, sep="/")
        total, learned = (
            sum(math.prod(leaf.shape) for leaf in tree.values())
            for tree in (params, trainable(params, self.optimizer))
        )
        return (
            f"{total:,} parameters ({learned:,} trainable), steps {self.start + 1} to "
            f"{self.optimizer.steps} of {self.config.batch_size} samples, on {self.mesh.size} x "
            f"{jax.devices()[0].device_kind} in {self.model.compute.dtype}"
        )

    def batches(self) -> Generator[Batch, None, None]:
        """The remaining steps' batches, on the devices."""
        workers = self.config.workers
        if workers is None:  # on a CPU the step itself needs the cores
            workers = 0 if jax.default_backend() == "cpu" else min(cores() - 1, 32)
        sharding = batch_sharding(self.mesh)
        own = self._batches(hosts.rows_of_host(sharding, self.config.batch_size).tolist())
        remaining = own[self.start : self.optimizer.steps]
        text = self.model.config.text
        return stream(remaining, workers, lambda b: hosts.to_devices(sharding, trimmed(b, text)))

    def least_seconds(self, state: State, batch: Batch) -> float:
        """What the step's matrix products take at the devices' peak rate."""
        kind = tuple((name, array.shape) for name, array in batch.items())
        if kind not in self._flops:
            self._flops[kind] = matrix_flops(self.step.trace(state, batch, self.config.seed))
        return self._flops[kind] / (self.mesh.size * peak_flops(self.model.compute.dtype))
