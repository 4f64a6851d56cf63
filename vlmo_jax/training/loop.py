"""The one training loop."""

import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import jax
from ml_collections import ConfigDict

from vlmo_jax.checkpoints import runs
from vlmo_jax.errors import UserError
from vlmo_jax.inference.runner import use_compile_cache
from vlmo_jax.training.logs import Logger, say
from vlmo_jax.training.optimizer import make_schedule
from vlmo_jax.training.run import Run


def train(config: ConfigDict, workdir: str | os.PathLike) -> None:
    """Trains to the config's last step, resuming from `workdir` if it holds a checkpoint.

    SIGTERM or Ctrl-C saves the current step and raises KeyboardInterrupt.
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise UserError(
            'Data workers import your script. Call train under `if __name__ == "__main__":`.'
        )
    use_compile_cache()
    run = Run(config, Path(workdir).expanduser())
    steps, schedule = run.optimizer.steps, make_schedule(run.optimizer)
    if run.start >= steps:
        say(f"{workdir} is already at step {run.start}. Raise steps or epochs to train on.")
        return
    state, window = run.first_state()
    say(run.overview(state))
    best_score = _best_score(run.folder)

    with (
        runs.Series(run.folder, runs.LATEST, config.keep_checkpoints) as latest,
        runs.Series(run.folder, runs.BEST, keep=1) as best,
        Logger(run.folder, run.start, steps, config.batch_size, window) as logger,
        closing(run.batches()) as batches,
        _deferred_interrupts() as interrupted,
    ):

        def validated(step: int) -> dict[str, float]:
            nonlocal best_score
            result = run.validate(state)
            say(f"step {step}: val {result}")
            if result.headline is not None and result.headline > best_score:
                best_score = result.headline
                best.save(step, {"score": best_score}, params=state.params)
            return {f"val/{name}": score for name, score in result.scores.items()}

        if run.validation and run.score_start:
            validated(0)
        for step, batch in enumerate(batches, start=run.start + 1):
            state, metrics = run.step(state, batch, config.seed)
            if step == run.start + 1:
                logger.restart_clock()  # compiling is not training
            logger.add(metrics)

            stop = interrupted.is_set()
            validate = run.validation and _due(step, config.eval_every, steps)
            log = validate or _due(step, config.log_every, steps)
            save = stop or _due(step, config.checkpoint_every, steps)
            if (log or save) and not all(map(math.isfinite, jax.device_get(metrics).values())):
                raise UserError(
                    f"The loss or its gradient is not finite at step {step}; no checkpoint was "
                    "replaced. Lower learning_rate, or set optimizer.clip_norm in a new workdir."
                )
            if log:
                values = logger.close_window() | {"learning_rate": float(schedule(step - 1))}
                logger.write(step, values | (validated(step) if validate else {}))
            if save:
                latest.save(step, logger.window(), params=state.params, optimizer=state.optimizer)
            if stop and step < steps:
                say(f"Saving step {step}. The same command resumes from it.")
                raise KeyboardInterrupt
    say(f"Step {steps} is saved in {workdir}.")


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
