"""What `vlmo eval` and validation can score. A task is one file, and an entry in `TASKS`.

`vlmo eval --help` reads each task's options, so a task imports JAX only once it scores.
"""

from vlmo_jax.evaluation.tasks import captioning, classification, nlvr2, retrieval, vqa
from vlmo_jax.evaluation.tasks.base import Task

# The first is `vlmo eval`'s default. Validation takes the first that suits its model and split.
TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        retrieval.Retrieval,
        classification.Classification,
        vqa.Vqa,
        nlvr2.Nlvr2,
        captioning.Captioning,
    )
}
