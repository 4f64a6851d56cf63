"""Scores the weights on every dataset's val split. A test split is never used here."""

import numpy as np

from vlmo_jax.evaluation import tasks
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.layers import Params
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.samples import supports
from vlmo_jax.training.logs import say
from vlmo_jax.training.run import Run


class Validation:
    """The val splits of a run, each with the first of the model's tasks that it suits."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.splits: list[tuple[Split, str]] = []
        if not run.config.eval_every:
            return
        heads = run.model.config.heads
        possible = {task: head for task, head in tasks.HEAD_OF_TASK.items() if head in heads}
        for split in (dataset["val"] for dataset in run.datasets if "val" in dataset):
            suited = [task for task, head in possible.items() if supports(split, head)]
            if suited:
                self.splits.append((split, suited[0]))
        if possible and not self.splits:
            say("No val split, so nothing is scored. `vlmo prepare --holdout` makes one.")

    def __call__(self, params: Params) -> tasks.Result:
        run = self._run
        runner = Runner(run.model, params, run.tokenizer, mesh=run.mesh)
        results = [tasks.Evaluator(runner, *each, frames=run.frames)() for each in self.splits]
        if len(results) == 1:
            return results[0]
        scores = {
            f"{split.name.removesuffix('/val')}/{name}": score
            for (split, _), result in zip(self.splits, results, strict=True)
            for name, score in result.scores.items()
        }
        headlines = [each.headline for each in results if each.headline is not None]
        return tasks.Result(scores, float(np.mean(headlines)) if headlines else None, ())
