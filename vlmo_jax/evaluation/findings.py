"""What `evaluate` gives."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.paired import Interval, changes
from vlmo_jax.evaluation.report import Subject, report_page
from vlmo_jax.evaluation.signature import is_our_report
from vlmo_jax.evaluation.tasks.base import Result
from vlmo_jax.pretrained.report import Report
from vlmo_jax.storage.paths import on_a_disk, write_whole


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """A model's scores on one split. Printed, it is the table that `vlmo eval` shows."""

    scores: dict[str, Any]  # in percent, with the counts and the conditions
    heading: str  # the split, and all else that the scores depend on
    checkpoint: str  # if the model was given by its name
    baseline: "Evaluation | None"
    _result: Result
    _weights: Report  # what was loaded, resized and dropped

    @cached_property
    def changes(self) -> dict[str, Interval]:
        """For each score, its change from the baseline's: the `mean`, and `low` and `high`.

        Those are the ends of a paired 95% interval. If it holds 0, the change may be noise.
        """
        return changes(self._result.marks, self.baseline._result.marks) if self.baseline else {}

    @cached_property
    def queries(self) -> list[dict[str, Any]]:
        """A row for each query, with its `rank` and its first `hits`, or the model's answer."""
        rows = [row for each in self._result.directions for row in each.rows()]
        if self.baseline:
            theirs = self.baseline._result.directions
            places = (place for each in theirs for place in each.ranks.places().tolist())
            rows = [row | {"baseline_rank": x} for row, x in zip(rows, places, strict=True)]
        return rows or self._result.predictions

    def report(self) -> str:
        """One self-contained HTML page: the scores, the worst queries, and what changed."""
        baseline = self.baseline._subject() if self.baseline else None
        return report_page(self._subject(), baseline, self.changes)

    def save_report(self, file: str | os.PathLike) -> None:
        """Writes that page. It replaces an earlier report, and no other file."""
        path = on_a_disk(file)
        if path.is_dir() or (path.exists() and path.stat().st_size and not is_our_report(path)):
            raise UserError(f"{path} is there already, and is no report. Name another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path.resolve(), self.report())

    def _subject(self) -> Subject:
        return Subject(self.checkpoint, self.heading, self._result)

    def __repr__(self) -> str:
        lines = [self.heading, self._result.table or str(self._result)]
        if self.baseline:
            named = filter(None, [self.baseline.checkpoint, self.baseline.heading])
            lines += ["", f"baseline: {', '.join(named)}"]
            lines += [f"{'':14}{'baseline':>9}{'model':>7}   change (95% interval)"]
            for name, change in self.changes.items():
                both = f"{self.baseline.scores[name]:9.1f}{self.scores[name]:7.1f}"
                lines.append(f"{name:14}{both}   {change:+.1f}")
        return "\n".join(lines)
