"""usage: vlmo eval --checkpoint=CKPT --dataset=NAME [--split=test] [--task=retrieval] [--output=F]

CKPT is a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.
"""

import sys
from dataclasses import Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands import outputs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.tasks import TASKS
from vlmo_jax.evaluation.tasks.base import Result, Task

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("dataset", "", "A prepared dataset.")
    flags.text("split", "test", "The split to score.")
    flags.choice("task", list(TASKS), "What to score.")
    flags.text("output", "", "Write the scores to this JSON file.")
    flags.text("predictions", "", "All but retrieval: write each prediction to this JSON file.")
    flags.text("picture", "", "Retrieval: draw sample queries and their top hits to this PNG file.")
    for task in TASKS.values():
        _define_options(flags, task)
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
    flags.parse(arguments, required=["checkpoint", "dataset"])
    options = flags.values
    chosen = TASKS[options.task]
    _refuse_other_flags(options, chosen)
    from vlmo_jax.distributed import hosts

    flags.join_hosts()
    kinds = {
        "output": outputs.SCORES,
        "predictions": outputs.PREDICTIONS,
        "picture": outputs.PICTURE,
    }
    with hosts.together():
        files = outputs.check_outputs(options, **kinds) if hosts.is_leader() else {}
    scoring = chosen(**{each.name: options[each.name].value for each in fields(chosen)})
    exam = _open_exam(options)
    result = scoring(exam)
    if hosts.is_leader():
        _report(result, exam, files)
    hosts.wait_for_all()


def _own_flags(task: type[Task]) -> list[Field]:
    """A field that has no help takes the value of one of the command's flags."""
    return [each for each in fields(task) if "help" in each.metadata]


def _define_options(flags: Flags, task: type[Task]) -> None:
    for option in _own_flags(task):
        help = f"{task.name.capitalize()}: {option.metadata['help']}"
        if choices := option.metadata["choices"]:
            flags.choice(option.name, choices, help)
        elif isinstance(option.default, str):
            flags.text(option.name, option.default, help)
        elif isinstance(option.default, bool):
            flags.switch(option.name, help)
        else:
            flags.number(option.name, help)


def _refuse_other_flags(options: Any, chosen: type[Task]) -> None:
    def heeded_by(task: type[Task]) -> list[str]:
        return [*task.shared_flags, *(each.name for each in _own_flags(task))]

    for name in (name for task in TASKS.values() for name in heeded_by(task)):
        if options[name].value != options[name].default and name not in heeded_by(chosen):
            raise UserError(f"--{name} does not apply to --task={chosen.name}. Leave it out.")


def _open_exam(options: Any) -> "Exam":
    from vlmo_jax.data import open_datasets, split_name
    from vlmo_jax.distributed.hosts import is_leader
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.inference.model import open_runner

    dataset, name = open_datasets([options.dataset], options.data_dir)[0], options.split
    if name not in dataset:  # as a table spelt it, such as Validation
        name = split_name(name)
    split = dataset[name]
    run, report = open_runner(
        options.checkpoint,
        options.answers,
        options.image_size,
        options.batch_size,
        options.dtype,
        options.ranking,
    )
    if is_leader() and (report.resized or report.dropped):
        print(f"{options.checkpoint}\n{report}", file=sys.stderr)
    return Exam(
        run.on_all_hosts(),
        split,
        frames=options.frames,
        shuffle_pictures=options.shuffle_pictures,
        shuffle_ocr=options.shuffle_ocr,
        run_ocr=True,
    )


def _report(result: Result, exam: "Exam", files: dict[str, Path]) -> None:
    """`files` are those to write, by their flags."""
    from vlmo_jax.checkpoints.bundle import describe_step

    heading, scores = [exam.split.name], dict(result.scores)
    if (step := exam.run.step) is not None:
        heading.append(describe_step(step))
        scores["step"] = step
    print(", ".join(heading + result.notes))
    print(result.table or result)
    if unreadable := exam.unreadable(result.texts):
        scores["texts_unreadable"] = 100 * len(unreadable) / len(result.texts)
        log.warning(
            f"The model's tokenizer cannot read {len(unreadable):,} of the "
            f"{len(result.texts):,} texts, the first being {unreadable[0]!r:.80}. Such texts look "
            "alike to it, so their scores say nothing. Use a model that knows their language."
        )
    if "output" in files:
        outputs.write_json(files["output"], scores | result.details)
    if "predictions" in files:
        outputs.write_json(files["predictions"], result.predictions)
    if "picture" in files and result.draw:
        result.draw(files["picture"])
