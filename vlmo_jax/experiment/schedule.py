"""Fits a preset's schedule to the size of the data, which its author could not know."""

import math
from dataclasses import replace

from vlmo_jax.experiment.settings import Settings

LEAST_STEPS = 100  # fewer leave Adam no time to warm up and settle
MOST_EPOCHS = 30  # to which a tiny dataset is stretched
LOG_LINES, VALIDATIONS = 20, 5


def fitted_schedule(settings: Settings, epoch: int) -> Settings:
    """`epoch` is the number of samples. What the user has set stays as it is."""
    if not settings.epochs:
        return settings
    steps_an_epoch, epochs = epoch / settings.batch_size, settings.epochs
    if settings.is_presets("epochs"):
        epochs = max(epochs, min(LEAST_STEPS / steps_an_epoch, MOST_EPOCHS))
    steps = math.ceil(round(epochs * steps_an_epoch, 6))

    def at_least(times: int, key: str) -> int:
        every = getattr(settings, key)
        return min(every, math.ceil(steps / times)) if settings.is_presets(key) else every

    return replace(
        settings,
        steps=steps,
        log_every=at_least(LOG_LINES, "log_every"),
        eval_every=at_least(VALIDATIONS, "eval_every"),
    )
