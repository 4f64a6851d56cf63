"""The Grain pipeline. The batch of step n is a function of the seed and n alone."""

import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import grain
import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.feature import Row
from vlmo_jax.pipeline.rows import one_row, rows_of
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.worker_memory import plan_workers
from vlmo_jax.pipeline.workers import follow_the_trainer, without_the_script


class Source(NamedTuple):
    """Samples of one shape, and their weight in the mixture."""

    samples: Samples
    weight: float


def parse_mixture(text: str) -> dict[str, float | None]:
    """Reads "a", "a,b" or "a:3,b:1". Without weights, datasets count by their size."""
    parts = [part.strip().partition(":") for part in text.split(",")]
    weighted = any(colon for _, colon, _ in parts)
    try:
        mixture = {name: float(weight) if weighted else None for name, _, weight in parts}
    except ValueError:
        mixture = {}
    weights_valid = all(weight is None or 0 < weight < np.inf for weight in mixture.values())
    if len(mixture) != len(parts) or "" in mixture or not weights_valid:
        raise UserError(
            f"Cannot read dataset={text!r}. Give a name, as in --config.dataset=a, or different "
            'names with a positive weight on all or on none, as in "a:3,b:1" or "a,b".'
        )
    return mixture


def batches(
    sources: Sequence[Source],
    context: Context,
    batch_size: int,
    seed: int,
    share: Sequence[int] = (),
) -> grain.MapDataset:
    """Endless. Sources of one shape that feed the same terms share batches; the rest take turns.

    A host names its `share` of a batch's rows, and reads no others.
    """
    places = list(share) or list(range(batch_size))

    def batched(rows: grain.MapDataset, skipped: tuple[str, ...]) -> grain.MapDataset:
        def row(index: int) -> Row:
            step, place = divmod(index, len(places))
            return rows[step * batch_size + places[place]]

        own_rows = grain.MapDataset.range(sys.maxsize).map(row)
        return own_rows.batch(len(places), drop_remainder=True).map(partial(Batch, skipped=skipped))

    kinds = defaultdict(list)
    for number, (samples, weight) in enumerate(sources):
        own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        indices = grain.MapDataset.range(len(samples)).seed(own_seed).shuffle().repeat()
        kind = samples.skipped, samples.clips, samples.field
        kinds[kind].append((rows_of(indices, samples, context), weight))

    turns = []
    for (skipped, *_), alike in kinds.items():
        total_weight = sum(weight for _, weight in alike)
        turns.append((batched(_mix(alike), skipped), total_weight))
    return _mix(turns)


def _mix(weighted: Sequence[tuple[grain.MapDataset, float]]) -> grain.MapDataset:
    datasets, weights = zip(*weighted, strict=True)
    return grain.MapDataset.mix(datasets, weights) if len(datasets) > 1 else datasets[0]


def largest_row_bytes(sources: Sequence[Source], context: Context) -> int:
    """All rows of a source have one shape, so one of each tells how large a batch can be."""
    rng = np.random.default_rng(0)
    return max(_bytes(one_row(source.samples, context, 0, rng)) for source in sources)


def _bytes(arrays: Row | Batch) -> int:
    return sum(np.asarray(array).nbytes for array in arrays.values())


def stream(
    dataset: grain.MapDataset,
    workers: int,
    to_devices: Callable[[Batch], Any],
    batch_bytes: int = 0,
) -> Generator[Any, None, None]:
    """Batches in order, made by `workers` processes or a thread, and moved ahead of their use.

    `batch_bytes` is the size of the largest batch. Without it, the first is made and measured.
    """
    batches = dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if workers:
        workers, shared_memory = plan_workers(workers, batch_bytes or _bytes(dataset[0]))
        if not shared_memory:
            through_pipes = grain.experimental.DatasetOptions(min_shm_size=sys.maxsize)
            batches = grain.experimental.WithOptionsIterDataset(batches, through_pipes)
        options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=1)
        batches = batches.mp_prefetch(options, worker_init_fn=follow_the_trainer)
    ahead = grain.experimental.ThreadPrefetchIterDataset
    moved = ahead(ahead(batches, prefetch_buffer_size=4).map(to_devices), prefetch_buffer_size=2)
    try:
        with without_the_script(), closing(iter(moved)) as iterator:
            yield from iterator
    except RuntimeError as error:
        if "terminated unexpectedly" not in str(error):
            raise
        raise UserError(
            "A data worker died. If memory ran out, lower `workers`. The same command resumes from "
            "the last checkpoint."
        ) from error
