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
    asked, most = (math.ceil(each * epoch / batch_size) for each in (settings.epochs, MOST_EPOCHS))
    steps = settings.steps or max(asked, min(settings.min_steps, most))

    def at_least(times: int, key: str) -> int:
        every = getattr(settings, key)
        return min(every, math.ceil(steps / times)) if settings.is_presets(key) else every

    return replace(
        settings,
        batch_size=batch_size,
        steps=steps,
        log_every=at_least(LOG_LINES, "log_every"),
        eval_every=at_least(VALIDATIONS, "eval_every"),
    )


def _batch_size(settings: Settings, epoch: int, devices: int) -> int:
    """Halved while it holds much of the data, and the devices can share the half evenly."""
    size, parts = settings.batch_size, devices * (settings.accumulation or 1)
    while settings.is_presets("batch_size") and size * BATCHES_AN_EPOCH > epoch:
        if size < 2 * LEAST_BATCH or size % (2 * parts):
            break
        size //= 2
    return size
