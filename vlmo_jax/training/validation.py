"""Scores the weights on every dataset's val split. A test split is never used here."""

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.layout import VAL_PREFIX
from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.evaluation.exam import Exam, lacks
from vlmo_jax.evaluation.tasks import TASKS
from vlmo_jax.evaluation.tasks.base import Result, Task
from vlmo_jax.evaluation.tasks.picture_queries import PictureQueries
from vlmo_jax.experiment.idle_vectors import vectors_are_idle
from vlmo_jax.inference.model import LoadedModel
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.objectives.similarity import similarity_of
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Record
from vlmo_jax.pretrained.report import Report
from vlmo_jax.training.run import Run

Evaluator = Callable[[LoadedModel, Sequence[Record]], Mapping[str, float]]
Scores = dict[str, float]

HEADLINE = "headline"
BUILT_IN = "the built-in task"
# The version of the built-in scores. In 1, a tie was wrong and only a caption's own picture right.
COUNTING = 2


@dataclass(frozen=True)
class Validated:
    """The scores of one step."""

    by_dataset: dict[str, Scores]
    headline: float | None  # what steps are compared by; higher is better
    headline_source: str  # BUILT_IN, or the name of a score, with a minus sign if lower is better

    def chosen_by(self, name: str, lower_is_better: bool) -> "Validated":
        score = self.for_the_log().get(VAL_PREFIX + name)
        headline = -score if lower_is_better and score is not None else score
        return replace(self, headline=headline, headline_source="-" * lower_is_better + name)

    def for_the_log(self) -> Scores:
        """With several datasets, each one's scores are under its name, beside their means."""
        if len(self.by_dataset) == 1:
            (scores,) = self.by_dataset.values()
        else:
            scores = _means(self.by_dataset) | flatten_dict(self.by_dataset, sep="/")
        if self.headline is not None:
            scores = scores | {HEADLINE: self.headline}
        return {VAL_PREFIX + name: score for name, score in scores.items()}


class Validation:
    """A run's val splits, each scored by the first built-in task it suits and by the evaluators."""

    def __init__(self, run: Run, evaluators: Sequence[Evaluator] = ()) -> None:
        self._run, self._evaluators = run, evaluators
        datasets = run.datasets if run.config.eval_every else []
        self._splits = {each.name: each["val"] for each in datasets if "val" in each}
        model, mask_duplicates = run.model.config, run.config.negatives.mask_duplicates
        self._similarity = similarity_of(run.loss.objectives)
        own = self._similarity is not None
        by_vectors = own or (bool(self._splits) and _vectors_tell(run))
        by_pictures = "p2v_" in run.config.headline
        self._tasks = {
            name: task
            for name, split in self._splits.items()
            if (task := default_task(split, model, mask_duplicates, by_vectors, own, by_pictures))
        }
        self.active = bool(self._tasks or (evaluators and self._splits))

        self._headline = run.config.headline.removeprefix("-").removeprefix(VAL_PREFIX)
        self._lower_is_better = run.config.headline[:1] == "-" or self._headline.endswith("_medr")
        if self._tasks and not evaluators and all(x.headlines for x in self._tasks.values()):
            self._check_headline({name: task.headlines for name, task in self._tasks.items()})

        has_a_task = any(task.suits(model, own) for task in TASKS.values())
        if evaluators and not run.config.eval_every:
            log.info("eval_every is 0, so the evaluators are never called.")
        elif run.config.eval_every and (has_a_task or evaluators) and not self._splits:
            log.info("No val split, so nothing is scored. `vlmo prepare --holdout` makes one.")

    def _check_headline(self, by_dataset: Mapping[str, Collection[str]]) -> None:
        """Against the names of each dataset's scores."""
        known = {name for names in by_dataset.values() for name in names}
        if len(by_dataset) > 1:
            known |= {
                f"{dataset}/{name}" for dataset, names in by_dataset.items() for name in names
            }
        if self._headline and self._headline not in known:
            raise unknown("headline", self._headline, known)

    @cached_property
    def checksums(self) -> dict[str, int]:
        """Of all the records of each split: scores can be compared only while these stay."""
        return {split.name: _checksum(split) for split in self._splits.values()}

    def __call__(self, params: Params) -> Validated:
        """Every host has to make this call."""
        results = self._built_in_results(params)
        by_dataset = {name: dict(result.scores) for name, result in results.items()}
        headline, source = _mean_headline(results), BUILT_IN

        if self._evaluators:
            model, first_scores = loaded_model(self._run, params), {}
            for dataset, split in self._splits.items():
                scores = by_dataset.setdefault(dataset, {})
                for number, evaluator in enumerate(self._evaluators):
                    own = _as_scores(evaluator(model, Records(split)), evaluator)
                    _add_scores(scores, own, evaluator)
                    if number == 0 and own:
                        first_scores[dataset] = next(iter(own.items()))
            if headline is None and first_scores:
                names, values = zip(*first_scores.values(), strict=True)
                headline, source = fmean(values), names[0]

        if headline is not None and not math.isfinite(headline):
            headline = None
        self._check_headline(by_dataset)
        validated = Validated(
            {n: _finite(each) for n, each in by_dataset.items()}, headline, source
        )
        if self._headline:
            return validated.chosen_by(self._headline, self._lower_is_better)
        return validated

    def built_in(self, params: Params) -> Validated:
        """Without calling the evaluators."""
        results = self._built_in_results(params)
        by_dataset = {name: result.scores for name, result in results.items()}
        return Validated(by_dataset, _mean_headline(results), BUILT_IN)

    def _built_in_results(self, params: Params) -> dict[str, Result]:
        runner = self._run.runner(params)
        runner.similarity = self._similarity
        results, wanted = {}, self._headline.rpartition("/")[2]
        for name, task in self._tasks.items():
            results[name] = task(Exam(runner, self._splits[name], frames=self._run.frames))
            if wanted in task.headlines and wanted not in results[name].scores:
                task.add_slow_scores(results[name])
        return results


def _vectors_tell(run: Run) -> bool:
    """Whether the scores of the model's vectors say how far the run has come."""
    if run.config.optimizer.lock == "both" and not run.config.init_text_from:
        return "itm" in run.model.config.heads  # else they score the same at every step
    model, splits = run.model.config, [each["train"] for each in run.datasets]
    is_idle = model.random_vectors or vectors_are_idle(run.config, splits, model, run.tokenizer)
    if is_idle:
        log.warning(
            "no loss reads the model's vectors, so they are not trained, and validation does not "
            "score them. To rank by your own similarity, subclass vlmo_jax.SimilarityObjective."
        )
    return not is_idle


def default_task(
    split: Split,
    model: ModelConfig,
    mask_duplicates: bool = True,
    by_vectors: bool = True,
    own_similarity: bool = False,
    by_pictures: bool = False,
) -> Task | None:
    """The task on which this model is scored during training, if there is one.

    As in `evaluate`, captions come before query pictures, unless those are asked for.
    """
    by_pictures = split.has_query_pictures and (by_pictures or not split.counts["captions"].any())
    if by_pictures and model.dual_encoder and by_vectors and not own_similarity:
        return PictureQueries()
    for kind in TASKS.values():
        is_suited = kind.suits(model, own_similarity) and (kind.head or by_vectors)
        is_suited = is_suited and not lacks(split, kind.head)
        if is_suited and (task := kind.for_validation(split, model, mask_duplicates)):
            return task
    return None


def loaded_model(run: Run, params: Params) -> LoadedModel:
    """What `load` would give for these weights, on this host's own devices.

    It holds a copy, since the next step donates the state's arrays.
    """
    runner = Runner(run.model, hosts.copy_to_host(params), run.tokenizer)
    runner.similarity = similarity_of(run.loss.objectives)
    return LoadedModel(runner, Report(tuple(flatten_dict(params, sep="/"))))


class Records(Sequence[Record]):
    """A split as a Python sequence. A record is read when it is asked for."""

    def __init__(self, split: Split) -> None:
        self._split = split

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self._split[number] for number in chosen]
        return self._split[chosen]


def _mean_headline(results: Mapping[str, Result]) -> float | None:
    headlines = [each.headline for each in results.values() if each.headline is not None]
    return fmean(headlines) if headlines else None


def _means(by_dataset: Mapping[str, Scores]) -> Scores:
    """Of each score over the datasets that have it. Counts, which are ints, are added up."""
    by_name = defaultdict(list)
    for scores in by_dataset.values():
        for name, score in scores.items():
            by_name[name].append(score)
    return {
        name: sum(values) if isinstance(values[0], int) else fmean(values)
        for name, values in by_name.items()
    }


def _name(evaluator: Evaluator) -> str:
    return getattr(evaluator, "__name__", type(evaluator).__name__)


def _as_scores(returned: Any, evaluator: Evaluator) -> Scores:
    try:
        return {str(name): float(score) for name, score in returned.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"The evaluator {_name(evaluator)} must return a dict of names and numbers, such as "
            f'{{"accuracy": 0.9}}, not {repr(returned)[:200]}.'
        ) from error


def _add_scores(scores: Scores, own: Scores, evaluator: Evaluator) -> None:
    """A name that is taken gets the evaluator's in front of it."""
    for name, score in own.items():
        while name in scores or name == HEADLINE:
            name = f"{_name(evaluator)}/{name}"
        scores[name] = score


def _finite(scores: Scores) -> Scores:
    """JSON has no NaN."""
    if spoilt := [name for name, score in scores.items() if not math.isfinite(score)]:
        log.warning(f"left out of the log, as not finite: {', '.join(spoilt)}.")
    return {name: score for name, score in scores.items() if name not in spoilt}


def _checksum(split: Split) -> int:
    """A sum, since the order of the records changes no score."""

    def of_record(index: int) -> int:
        record = split[index]
        labels = record.captions, record.questions, record.scene_text, record.label, record.columns
        pictures = b"".join(record.frames + record.query_pictures)
        return zlib.crc32(pictures + json.dumps(labels, sort_keys=True).encode())

    return sum(read_ahead(of_record, range(len(split)))) % 2**32
