"""The one training loop."""

import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ml_collections import ConfigDict

from vlmo_jax.build.optimizer import make_schedule
from vlmo_jax.checkpoints import runs
from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError
from vlmo_jax.inference.runner import use_compile_cache
from vlmo_jax.storage.paths import as_path
from vlmo_jax.storage.workdir_lock import lock_workdir
from vlmo_jax.training.logs import Diverged, Logger, say
from vlmo_jax.training.profile import Profile
from vlmo_jax.training.run import Run
from vlmo_jax.training.step import State
from vlmo_jax.training.validation import Validation
from vlmo_jax.training.workdir import check_free


def train(config: ConfigDict, workdir: str | os.PathLike, *, profile: str = "") -> None:
    """Trains to the config's last step, resuming from `workdir` if it holds a checkpoint.

    SIGTERM or Ctrl-C on any host saves a step and raises KeyboardInterrupt on all. `profile` names
    steps to trace, as in "10:15".
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise UserError(
            'Data workers import your script. Call train under `if __name__ == "__main__":`.'
        )
    use_compile_cache()
    folder = as_path(workdir)
    with ExitStack() as stack:
        tracer = stack.enter_context(closing(Profile(profile, folder)))
        with hosts.together():
            check_free(folder)
            if hosts.is_leader():
                stack.enter_context(lock_workdir(folder))
        run = Run(config, folder)
        if run.start >= run.optimizer.steps:
            say(f"{workdir} is already at step {run.start}. Raise steps or epochs to train on.")
            return
        _take_steps(run, tracer)
    hosts.wait_for_all()
    say(f"Step {run.optimizer.steps} is saved in {workdir}.")


def _take_steps(run: Run, tracer: Profile) -> None:
    config, steps, schedule = run.config, run.optimizer.steps, make_schedule(run.optimizer)
    validation = Validation(run)
    state, window = run.first_state()
    say(run.overview())
    best_score, any_host = _best_score(run.folder), hosts.AnyHost(run.mesh)

    with (
        _deferred_interrupts() as interrupted,  # until the last save has ended
        # Only the next step's loss shows that a checkpoint is good, so one more has to stay.
        closing(runs.Series(run.folder, runs.LATEST, max(config.keep_checkpoints, 2))) as latest,
        closing(runs.Series(run.folder, runs.BEST, keep=1)) as best,
        closing(Logger(run.folder, run.start, steps, config.batch_size, window)) as logger,
        closing(run.batches()) as batches,
        _explained_divergence(latest, run.start),
    ):

        def validated(step: int, state: State) -> dict[str, float]:
            nonlocal best_score
            result = validation(state.params)
            say(f"step {step}: val {result}")
            if result.headline is not None and hosts.leaders_value(result.headline > best_score):
                best_score = result.headline
                best.save(step, {"score": best_score}, params=state.params)
            return {f"val/{name}": score for name, score in result.scores.items()}

        if validation.splits and run.score_start:
            validated(0, state)
        for step, batch in enumerate(logger.timed(batches), start=run.start + 1):
            tracer.before(step, state)
            least_seconds = run.least_seconds(state, batch)
            state, metrics = run.step(state, batch, config.seed)
            if step == run.start + 1:
                logger.restart_clock()  # compiling is not training
            logger.add(step, metrics, least_seconds)

            stop = any_host(interrupted.is_set())
            validate = validation.splits and _due(step, config.eval_every, steps)
            if validate or _due(step, config.log_every, steps):
                values = logger.close_window() | {"learning_rate": float(schedule(step - 1))}
                logger.write(step, values | (validated(step, state) if validate else {}))
            if stop or _due(step, config.checkpoint_every, steps):
                logger.flush()  # so that a resumed log has no gap
                best.wait()  # a resumed run will not score the steps before its checkpoint again
                latest.save(step, logger.window(), params=state.params, optimizer=state.optimizer)
            if stop and step < steps:
                say(f"Saving step {step}. The same command resumes from it.")
                raise KeyboardInterrupt
        for older in latest.steps()[: -config.keep_checkpoints]:
            latest.delete(older)


@contextmanager
def _explained_divergence(latest: runs.Series, start: int) -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        if start < error.step - 1 in latest.steps():  # it holds the very weights that failed
            latest.delete(error.step - 1)
        advice = "Lower learning_rate, or set optimizer.clip_norm in a new workdir."
        if 0 < start == error.step - 1:
            advice = f"Move {runs.LATEST}/{start} away to resume from the one before. {advice}"
        raise UserError(
            f"The loss or its gradient is not finite at step {error.step}; no good checkpoint was "
            f"replaced. {advice}"
        ) from None


def _due(step: int, every: int, last: int) -> bool:
    return step == last or (every > 0 and step % every == 0)


def _best_score(workdir: Path) -> float:
    step = runs.saved_step(workdir, runs.BEST)
    return -math.inf if step is None else runs.restore(workdir, runs.BEST, step)[0]["score"]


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
