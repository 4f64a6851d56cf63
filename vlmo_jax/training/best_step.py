"""Which step has scored best on val, and how long ago that was."""

import math
from typing import Any

from vlmo_jax.checkpoints import runs
from vlmo_jax.checkpoints.layout import VAL_PREFIX
from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Params
from vlmo_jax.training.log_files import read_history
from vlmo_jax.training.run import Run
from vlmo_jax.training.validation import BUILT_IN, COUNTING, HEADLINE, Validated, Validation


class BestStep:
    """The best step so far, also of the time before a resume. The leading host's scores decide."""

    def __init__(self, run: Run, validation: Validation) -> None:
        """Raises if the val splits are not the ones that the saved best step was chosen on."""
        self._run, self._validation = run, validation
        self.step = runs.saved_step(run.folder, runs.BEST)
        self._notes: dict[str, Any] = {}
        if self.step is not None and run.config.eval_every:
            self._notes, _ = runs.restore(run.folder, runs.BEST, self.step)
        with hosts.together():
            if hosts.is_leader() and "val_checksums" in self._notes:
                self._check_same_splits(self._notes["val_checksums"])
        history = read_history(run.folder, run.start) if run.start else []
        self._scored_steps = [line["step"] for line in history if VAL_PREFIX + HEADLINE in line]

    @property
    def scores(self) -> dict[str, float]:
        """Those stored with the best step, if any. A resumed run may have logged that step anew."""
        return self._notes.get("scores", {})

    def _check_same_splits(self, before: dict[str, int]) -> None:
        now, best = self._validation.checksums, self._run.folder / runs.BEST
        if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
            raise UserError(
                f"{', '.join(changed)} has changed since step {self.step} was chosen as the best, "
                f"so new scores cannot be compared with that one. Put the split back, or rename "
                f"{best} to choose the best step anew from here on."
            )

    def offer(self, step: int, validated: Validated, params: Params, series: runs.Series) -> None:
        """Saves the step in `series` if it is better than the best."""
        better = False
        if hosts.leaders_value(validated.headline is not None):
            self._scored_steps.append(step)
            to_beat = self._score_to_beat(validated.headline_source, params)
            better = validated.headline is not None and validated.headline > to_beat
        if hosts.leaders_value(better):
            self.step = step
            self._note(validated)
            series.save(step, self._notes, params=params)

    def _note(self, validated: Validated) -> None:
        self._notes = {
            "score": -math.inf if validated.headline is None else validated.headline,
            "source": validated.headline_source,
            "counting": COUNTING,
            # Only the leader writes the notes.
            "val_checksums": self._validation.checksums if hosts.is_leader() else {},
            "scores": validated.for_the_log(),
        }

    def _score_to_beat(self, source: str, params: Params) -> float:
        if self.step is None:
            return -math.inf
        is_built_in = self._notes.get("source", BUILT_IN) == BUILT_IN
        if is_built_in and self._notes.get("counting") != COUNTING:
            # A score that was counted in another way cannot be compared, so it is taken again.
            _, best = runs.restore(self._run.folder, runs.BEST, self.step, params=params)
            kept = self.scores  # which may hold the evaluators' too
            self._note(self._validation.built_in(best["params"]))
            self._notes["scores"] = kept | self.scores
        if self._notes["source"] != source:
            raise UserError(
                f"Step {self.step} was chosen as the best by {self._notes['source']}, and this run "
                f"would choose by {source}. Give the same headline and first evaluator, or "
                f"rename {self._run.folder / runs.BEST} to choose the best step anew from here on."
            )
        return self._notes["score"]

    def out_of_patience(self) -> bool:
        """Whether `patience` validations in a row have failed to beat the best."""
        patience = self._run.config.patience
        if not patience or self.step is None:
            return False
        since_best = sum(step > self.step for step in self._scored_steps)
        return bool(hosts.leaders_value(since_best >= patience))

    def announce(self) -> None:
        best = f"{self._run.folder}:best"
        if self.step == 0:
            log.warning(
                f"no step scored better on val than step 0, so {best} holds the weights "
                "that the run started from, untrained."
            )
        elif self.step is not None:
            log.info(f"Step {self.step} scored best on val. Load it as {best}.")
