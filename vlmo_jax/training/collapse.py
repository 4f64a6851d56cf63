"""Signs that contrastive training has collapsed, while its loss stays finite."""

import math
from collections.abc import Mapping

import jax

from vlmo_jax.console import log
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.models.similarity import LOG_SCALE, SECOND_LOG_SCALE, log_scales

NAMES = {LOG_SCALE: "temperature", SECOND_LOG_SCALE: "vl_temperature"}  # in the logs
# Trained models lie between SigLIP's 0.0085 and the usual start, 0.07.
LOWEST, HIGHEST = 0.002, 0.2
NEAR_CHANCE = 0.98  # of the loss of a model that guesses


def warn_if_at_chance(metrics: Mapping[str, float], batch_size: int) -> None:
    """If all vectors become alike, the best that a model can do is to give each pair 1 / batch."""
    if batch_size < 2:
        return
    right_pair = math.log(batch_size)
    wrong_pairs = (batch_size - 1) * -math.log(1 - 1 / batch_size)
    for name, chance in ("itc", right_pair), ("sigmoid", right_pair + wrong_pairs):
        if name in metrics and metrics[name] > NEAR_CHANCE * chance:
            log.warning(
                f"the run ends at chance. Its {name} loss is {metrics[name]:.2f}, and "
                f"guessing gives {chance:.2f}. Lower learning_rate, or train for longer."
            )


class TemperatureWatch:
    """Reads the temperatures for the log, and warns once of each that leaves the useful range."""

    def __init__(self, model: Model, params: Params) -> None:
        self._model = model
        self._at_start = self._read(params)
        self._warned: set[str] = set()

    def __call__(self, step: int, params: Params) -> dict[str, float]:
        temperatures = self._read(params)
        for name, value in temperatures.items():
            fixed = value == self._at_start[name]  # then it is the user's own choice
            if not (LOWEST <= value <= HIGHEST or fixed or name in self._warned):
                self._warned.add(name)
                log.warning(
                    f"at step {step} the {name} has collapsed to {value:.3g}, where "
                    f"{LOWEST} to {HIGHEST} is usual. Such a run tends to end at chance. Lower "
                    "learning_rate, lengthen optimizer.warmup, or fix the temperature by adding "
                    "log_scale to optimizer.freeze."
                )
        return temperatures

    def _read(self, params: Params) -> dict[str, float]:
        model, temperatures = self._model.bind({"params": params}), {}
        for path in log_scales(model.config):
            scale = float(jax.device_get(model.similarity(path)))
            # A step that blew up is logged before the next one's loss ends the run.
            temperatures[NAMES[path]] = 1 / min(max(1e-30, scale), 1e30)
        return temperatures
