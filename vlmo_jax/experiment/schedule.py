"""Fits a schedule to the size of the data, which a preset's author could not know."""

import math
from dataclasses import replace

from vlmo_jax.experiment.settings import Settings

LEAST_BATCH, BATCHES_AN_EPOCH = 32, 8
MOST_EPOCHS = 30  # to which `min_steps` stretches a tiny dataset
LOG_LINES, VALIDATIONS = 20, 5


def fitted_schedule(settings: Settings, epoch: int, devices: int) -> Settings:
    """`epoch` is the number of samples. A batch or an interval that the user has set stays."""
    if not settings.min_steps:
        return settings
    batch_size = _batch_size(settings, epoch, devices)
    asked_steps = math.ceil(settings.epochs * epoch / batch_size)
    least_steps = min(settings.min_steps, math.ceil(MOST_EPOCHS * epoch / batch_size))
    steps = settings.steps or max(asked_steps, least_steps)

    def interval(key: str, times: int) -> int:
        """A preset's interval, shortened so that it comes about so many times in the run."""
        every = getattr(settings, key)
        return min(every, math.ceil(steps / times)) if settings.is_presets(key) else every

    return replace(
        settings,
        batch_size=batch_size,
        steps=steps,
        log_every=interval("log_every", LOG_LINES),
        eval_every=interval("eval_every", VALIDATIONS),
    )


def _batch_size(settings: Settings, epoch: int, devices: int) -> int:
    """Halved while it holds much of the data, and the devices can share the half evenly."""
    size, parts = settings.batch_size, devices * (settings.accumulation or 1)
    while settings.is_presets("batch_size") and size * BATCHES_AN_EPOCH > epoch:
        if size < 2 * LEAST_BATCH or size % (2 * parts):
            break
        size //= 2
    return size
