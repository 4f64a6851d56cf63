"""What `vlmo eval` and validation can score. A task is one file, and an entry in `TASKS`.

`vlmo eval --help` reads each task's options, so a task imports JAX only once it scores.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.evaluation.tasks import (
    captioning,
    classification,
    nlvr2,
    picture_queries,
    retrieval,
    vqa,
)
from vlmo_jax.evaluation.tasks.base import Task

# The first is `vlmo eval`'s default. Validation takes the first that suits its model and split.
TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        retrieval.Retrieval,
        classification.Classification,
        picture_queries.PictureQueries,
        vqa.Vqa,
        nlvr2.Nlvr2,
        captioning.Captioning,
    )
}


def chosen_task(
    name: str, options: Mapping[str, Any], others: Iterable[str] = (), data_dir: str = ""
) -> Task:
    """With these options of its own. `others` name the other flags that were set."""
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    kind = TASKS[name]
    refuse_flags_of_other_tasks(kind, [*options, *others])
    own = {each.name: each for each in kind.own_flags()}
    for option, value in options.items():
        if option not in own:
            raise unknown(f"option of {name}:", option, own)
        if (choices := own[option].metadata["choices"]) and value not in choices:
            raise unknown(option, str(value), choices)
        if type(own[option].default) is int and not (
            isinstance(value, Integral) and int(value) >= 0
        ):
            raise UserError(f"{option} must be a whole number from 0, not {value!r:.80}.")
    place = {each.name: data_dir for each in fields(kind) if each.name == "data_dir"}
    return kind(**options, **place)


def refuse_flags_of_other_tasks(chosen: type[Task], given: Iterable[str]) -> None:
    def heeded_by(task: type[Task]) -> set[str]:
        return {*task.shared_flags, *(each.name for each in task.own_flags())}

    foreign = set().union(*map(heeded_by, TASKS.values())) - heeded_by(chosen)
    if name := next(filter(foreign.__contains__, given), ""):
        raise UserError(f"--{name} does not apply to --task={chosen.name}. Leave it out.")
