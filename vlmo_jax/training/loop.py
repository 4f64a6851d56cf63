"""The one training loop."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from vlmo_jax.checkpoints import runs
from vlmo_jax.checkpoints.layout import VAL_PREFIX
from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.compile_cache import use_compile_cache
from vlmo_jax.distributed.memory import explain_out_of_memory, return_freed_memory
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import Factory, make_schedule
from vlmo_jax.objectives.base import Objective
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.storage.full_disk import explain_full_disk
from vlmo_jax.storage.paths import as_path
from vlmo_jax.storage.workdir_lock import lock_workdir
from vlmo_jax.training.best_step import BestStep
from vlmo_jax.training.collapse import TemperatureWatch, warn_if_at_chance
from vlmo_jax.training.divergence import Diverged, check_finite, diagnose
from vlmo_jax.training.log_files import read_history, upload_spare_logs
from vlmo_jax.training.logs import Logger
from vlmo_jax.training.profile import Profile
from vlmo_jax.training.run import Run
from vlmo_jax.training.step import scored_params, to_trees
from vlmo_jax.training.validation import Evaluator, Validation
from vlmo_jax.training.workdir import check_free

Callback = Callable[[int, Mapping[str, float]], bool | None]


@dataclass(frozen=True)
class TrainResult:
    """Where a run stands. It covers the whole run, also the part before a resume."""

    step: int  # the last one, which is saved
    best_step: int | None  # None if nothing was scored
    scores: dict[str, float]  # of the best step, named as in the log: "val/t2v_r1"
    history: list[dict[str, float]] = field(repr=False)  # the lines of metrics.jsonl


def train(
    config: ConfigDict,
    workdir: str | os.PathLike,
    *,
    profile: str = "",
    objectives: Iterable[tuple[float, Objective]] = (),
    optimizer: Factory | None = None,
    evaluators: Iterable[Evaluator] = (),
    callbacks: Iterable[Callback] = (),
) -> TrainResult:
    """Trains to the config's last step, resuming from `workdir` if it holds a checkpoint.

    `objectives` are pairs of a weight and an objective, beside those that `config.loss` names.
    `optimizer(schedule)` returns an optax optimizer, in place of `config.optimizer.name`.
    `evaluator(model, records)` returns scores of the current weights on a val split.
    `callback(step, metrics)` sees each logged step, and stops the run by returning True.
    `profile` names steps to trace, as in "10:15".

    SIGTERM or Ctrl-C on any host saves a step and raises KeyboardInterrupt on all.
    """
    folder = as_path(workdir)
    with ExitStack() as stack:
        stack.enter_context(hosts.only_the_leader_speaks())
        use_compile_cache(all_hosts=True)
        stack.enter_context(explain_full_disk(folder, "The saved checkpoints are unchanged."))
        tracer = stack.enter_context(closing(Profile(profile, folder)))
        with hosts.together():
            if hosts.is_leader():
                check_free(folder)
                stack.enter_context(lock_workdir(folder))
        run = Run(
            config,
            folder,
            objectives=objectives,
            optimizer=optimizer,
            evaluators=evaluators,
            callbacks=callbacks,
        )
        stack.enter_context(explain_out_of_memory(run.fitter.next_flags))
        validation = Validation(run, run.config.evaluators)
        if run.config.patience and not validation.active:
            raise UserError(
                "patience counts validations, and this run has none. Set patience=0, or give it "
                "a val split and eval_every above 0."
            )
        best = BestStep(run, validation)
        step = run.start
        if step >= run.optimizer.steps:
            log.info(f"{workdir} is already at step {step}. Raise steps or epochs to train on.")
        elif best.out_of_patience():
            log.info(f"{workdir} stopped early at step {step}. Raise patience to train on.")
        else:
            step = _Loop(run, validation, best, run.config.callbacks, tracer).take_steps()
            log.info(f"Step {step} is saved in {workdir}.")
        best.announce()
        with hosts.together():
            if hosts.is_leader():
                upload_spare_logs(folder)
    hosts.wait_for_all()
    return _result(folder, step, best)


def _result(workdir: Path, step: int, best: BestStep) -> TrainResult:
    history = read_history(workdir, step)
    best_line = next((line for line in history if line["step"] == best.step), {})
    logged = {name: score for name, score in best_line.items() if name.startswith(VAL_PREFIX)}
    return TrainResult(step, best.step, best.scores or logged, history)


class _Loop:
    """Takes a run's remaining steps, and logs, scores and saves them. Every host runs it."""

    def __init__(
        self,
        run: Run,
        validation: Validation,
        best: BestStep,
        callbacks: Sequence[Callback],
        tracer: Profile,
    ) -> None:
        self.run, self.config, self.last_step = run, run.config, run.optimizer.steps
        self.validation, self.best = validation, best
        self.callbacks, self.tracer = callbacks, tracer
        self.step = run.start
        self.state, self.first_window = run.first_state()
        self.schedule = make_schedule(run.optimizer)
        self.temperatures = TemperatureWatch(run.model, self.state.params)

    def take_steps(self) -> int:
        """Returns the step that it ended at."""
        run, config = self.run, self.config
        log.info(run.overview())
        logger = Logger(run.folder, run.start, self.last_step, config.batch_size, self.first_window)
        # Only the next step's loss shows that a checkpoint is good, so each series holds a spare.
        keep = config.keep_checkpoints + 1
        with (
            _deferred_interrupts() as interrupt,  # until the last save has ended
            closing(logger) as self.logger,
            closing(runs.Series(run.folder, runs.LATEST, keep)) as self.latest_series,
            closing(runs.Series(run.folder, runs.BEST, keep=2)) as self.best_series,
        ):
            try:
                interrupted = self._step_until_stopped(interrupt)
            except Diverged as error:
                raise self._discard_suspect(error) from None
            self.latest_series.keep_last(config.keep_checkpoints)
            self.best_series.keep_last(1)
        if interrupted:
            raise KeyboardInterrupt
        return self.step

    def _step_until_stopped(self, interrupt: threading.Event) -> bool:
        """Returns whether a signal cut the run short."""
        run, config, logger = self.run, self.config, self.logger
        if self.validation.active and run.score_start and self._report(self._validate()):
            self._save()
            return False

        any_host = hosts.AnyHost(run.mesh)
        with closing(run.batches(self.state)) as batches:
            for batch in logger.timed(self._each_saving_on_error(batches)):
                self.step += 1
                self.tracer.before(self.step, self.state)
                least_seconds = run.least_seconds(self.state, batch)
                self.state, metrics = run.take_step(self.state, batch)
                logger.add(self.step, metrics, least_seconds)

                interrupted = any_host(interrupt.is_set()) and self.step < self.last_step
                with self._saving_on_error():
                    stop = self._log_if_due() or interrupted
                if interrupted:
                    log.info(f"Saving step {self.step}. The same command resumes from it.")
                if stop or self._due(config.checkpoint_every):
                    self._save()
                if stop:
                    break

            # One more step, which is thrown away, shows whether the last weights are good.
            self.tracer.close()
            _, metrics = run.take_step(self.state, batch)
            check_finite(self.step + 1, metrics)
        return interrupted

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """A bad record or a fault in an evaluator says nothing against the weights.

        Many hosts cannot save, since only one of them may have met the error.
        """
        try:
            yield
        except Diverged:
            raise
        except Exception:
            unsaved = self.step > self.run.start and self.step not in self.latest_series.steps()
            if unsaved and jax.process_count() == 1:
                log.info(
                    f"Saving step {self.step} before the error below. The same command resumes."
                )
                self._save()
            raise

    def _each_saving_on_error(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        with self._saving_on_error():
            yield from batches

    def _due(self, every: int) -> bool:
        return self.step == self.last_step or (every > 0 and self.step % every == 0)

    def _log_if_due(self) -> bool:
        """Returns whether to stop."""
        validate = self.validation.active and self._due(self.config.eval_every)
        if not validate and not self._due(self.config.log_every):
            if self.step == self.run.start + 1:
                self.logger.restart_clock()  # compiling is not training
            return False
        metrics = self.logger.close_window()
        metrics["learning_rate"] = float(self.schedule(self.step - 1))
        metrics |= self.temperatures(self.step, self.state.params)
        if self.step == self.last_step:
            warn_if_at_chance(metrics, self.config.batch_size)
        if not validate:
            return self._report(metrics)
        stop = self._report(metrics | self._validate())
        if self.step < self.last_step and self.best.out_of_patience():
            log.info(f"Stopping early: {self.config.patience} validations without a better score.")
            warn_if_at_chance(metrics, self.config.batch_size)
            return True
        return stop

    def _validate(self) -> dict[str, float]:
        params = scored_params(self.state)
        validated = self.validation(params)
        for dataset, scores in validated.by_dataset.items():
            split = f"{dataset}/val" if len(validated.by_dataset) > 1 else "val"
            listed = ", ".join(f"{name} {round(score, 3)}" for name, score in scores.items())
            log.info(f"step {self.step}: {split} {listed}")
        self.best.offer(self.step, validated, params, self.best_series)
        self._finish_on_a_cpu(self.best_series)
        return validated.for_the_log()

    def _report(self, metrics: dict[str, float]) -> bool:
        """Gives a line to the log and to the callbacks. Returns whether one asks to stop."""
        self.logger.write(self.step, metrics)
        answers = [callback(self.step, dict(metrics)) for callback in self.callbacks]
        stop = any(map(_is_true, answers))
        if self.callbacks:  # the hosts' answers may differ, as their timings do
            stop = any(hosts.gather(stop))
        if stop:
            log.info(f"A callback stops the run at step {self.step}.")
        self.logger.restart_clock()
        return stop

    def _save(self) -> None:
        self.logger.flush()  # so that a resumed log has no gap
        self.best_series.wait()  # a resumed run will not score the steps before this one again
        self.latest_series.save(self.step, self.logger.window(), **to_trees(self.state))
        self._finish_on_a_cpu(self.latest_series)

    def _finish_on_a_cpu(self, series: runs.Series) -> None:
        """There, a save in the background would take the next step's cores and add to its peak."""
        if jax.default_backend() == "cpu":
            series.wait()
            return_freed_memory()

    def _discard_suspect(self, error: Diverged) -> UserError:
        """Deletes what this run saved of the step whose weights gave a loss that is not finite."""
        suspect = error.step - 1
        what, advice = diagnose(error, self.run.loss.objectives)
        if suspect > self.run.start:
            for series in (self.latest_series, self.best_series):
                if suspect in series.steps():
                    series.delete(suspect)
        elif suspect > 0:  # the checkpoint that the run resumed from
            advice += f" To resume from the checkpoint before, rename {runs.LATEST}/{suspect}."
        when = f"after step {suspect}" if suspect == self.last_step else f"at step {error.step}"
        return UserError(f"{what} is not finite {when}; no good checkpoint was replaced. {advice}")


def _is_true(answer: Any) -> bool:
    """Python's, NumPy's or JAX's True. `lambda step, metrics: file.write(...)` stops nothing."""
    return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM only sets the event. A second one stops at once."""
    event = threading.Event()

    def note(number: int, frame: object) -> None:
        if event.is_set():
            raise KeyboardInterrupt
        event.set()

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
