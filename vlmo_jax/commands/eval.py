"""usage: vlmo eval --checkpoint=CKPT --dataset=NAME [--split=test] [--task=retrieval] [--output=F]

CKPT is a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands import outputs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.evaluation.tasks import TASKS, refuse_flags_of_other_tasks
from vlmo_jax.evaluation.tasks.base import Task

if TYPE_CHECKING:
    from vlmo_jax.evaluation.findings import Evaluation

OUTPUTS = {
    "output": outputs.SCORES,
    "predictions": outputs.PREDICTIONS,
    "picture": outputs.PICTURE,
    "report": outputs.REPORT,
}
# Any other flag is the argument of `evaluate` that has its name.
OWN = {"checkpoint", "dataset", "config", "coordinator_address", "num_processes", "process_id"}


def main(arguments: list[str]) -> None:
    flags = _flags()
    flags.parse(arguments, required=["checkpoint", "dataset"])
    options = flags.values
    given = {x: options[x].value for x in options if options[x].value != options[x].default}
    refuse_flags_of_other_tasks(TASKS[options.task], given)
    from vlmo_jax.distributed import hosts
    from vlmo_jax.evaluation.evaluating import evaluate

    flags.join_hosts()
    with hosts.together():
        files = outputs.check_outputs(options, **OUTPUTS) if hosts.is_leader() else {}
    passed: dict[str, Any] = {x: given[x] for x in given if x not in {*OWN, *OUTPUTS}}
    if options.config:
        passed["objectives"] = _objectives(options.config)
    found = evaluate(options.checkpoint, options.dataset, **passed)
    if hosts.is_leader():
        for each in filter(None, [found, found.baseline]):
            if each._weights.resized or each._weights.dropped:
                print(f"{each.checkpoint}\n{each._weights}", file=sys.stderr)
        print(found)
        _write(found, files)
    hosts.wait_for_all()


def _flags() -> Flags:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("dataset", "", "A prepared dataset, or the path of a table.")
    flags.text("split", "test", "The split to score.")
    flags.choice("task", list(TASKS), "What to score.")
    flags.text("baseline", "", "Another model, to compare with on the same queries.")
    flags.text("config", "", "The config file that holds the model's own objectives.")
    flags.text("report", "", "Write the scores and the worst queries to this HTML file.")
    flags.text("output", "", "Write the scores to this JSON file.")
    flags.text("predictions", "", "Write each query's hits, or each prediction, to this JSON file.")
    flags.text("picture", "", "Retrieval: draw sample queries and their top hits to this PNG file.")
    for task in TASKS.values():
        _define_options(flags, task)
    flags.number("dimensions", "Keep only the first so many numbers of each vector.")
    flags.number("frames", "Frames to take of a clip; else the model's number, or 4.")
    flags.switch("shuffle_pictures", "A control: give each example another's pictures.")
    flags.switch("shuffle_ocr", "A control: give each picture another's scene text.")
    flags.text(
        "ranking", "", "With scene text: image, fusion, average or switch; else the model's."
    )
    flags.number("image_size", "Resize the model's positions to this many pixels.")
    flags.number("batch_size", "Rows at a time; else 32 a device.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    flags.answers()
    flags.data_dir()
    flags.hosts()
    return flags


def _define_options(flags: Flags, task: type[Task]) -> None:
    for option in task.own_flags():
        help = f"{task.name.capitalize()}: {option.metadata['help']}"
        if choices := option.metadata["choices"]:
            flags.choice(option.name, choices, help)
        elif isinstance(option.default, str):
            flags.text(option.name, option.default, help)
        elif isinstance(option.default, bool):
            flags.switch(option.name, help)
        else:
            flags.number(option.name, help)


def _objectives(config: str) -> list[Any]:
    from vlmo_jax.commands.configs import read_config
    from vlmo_jax.experiment.config import read_settings

    return [each for weight, each in read_settings(read_config(config)).objectives if weight]


def _write(found: "Evaluation", files: dict[str, Path]) -> None:
    """`files` are those to write, by their flags."""
    scores = found.scores
    if found.baseline:
        changes = {name: each._asdict() for name, each in found.changes.items()}
        scores = scores | {"baseline": found.baseline.scores, "changes": changes}
    if "output" in files:
        outputs.write_json(files["output"], scores)
    if "predictions" in files:  # some tasks have a benchmark's own format
        outputs.write_json(files["predictions"], found._result.predictions or found.queries)
    if "picture" in files and found._result.draw:
        found._result.draw(files["picture"])
    if "report" in files:
        outputs.write_text(files["report"], found.report())
