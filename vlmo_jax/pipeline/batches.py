"""The Grain pipeline. The batch of step n is a function of the seed and n alone."""

import signal
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import grain
import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.rows import RowMaker
from vlmo_jax.pipeline.samples import Samples


class Source(NamedTuple):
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
    sources: Sequence[Source], make_row: RowMaker, batch_size: int, seed: int
) -> grain.MapDataset:
    """Endless. Sources of one shape that feed the same terms share batches; the rest take turns."""
    kinds = defaultdict(list)
    for number, (samples, weight) in enumerate(sources):
        own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        indices = grain.MapDataset.range(len(samples)).seed(own_seed).shuffle().repeat()
        rows = indices.random_map(partial(make_row, samples))
        kinds[samples.terms, samples.clips].append((rows, weight))
    return _mix(
        [
            (_mix(rows).batch(batch_size, drop_remainder=True), sum(weight for _, weight in rows))
            for rows in kinds.values()
        ]
    )


def _mix(weighted: Sequence[tuple[grain.MapDataset, float]]) -> grain.MapDataset:
    datasets, weights = zip(*weighted, strict=True)
    return grain.MapDataset.mix(datasets, weights) if len(datasets) > 1 else datasets[0]


def stream(dataset: grain.MapDataset, workers: int) -> grain.IterDataset:
    """Makes batches in order, in `workers` processes or, with none, in the reading thread."""
    batches = dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if not workers:
        return batches
    options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=2)
    return batches.mp_prefetch(options, worker_init_fn=_leave_interrupts_to_the_trainer)


def _leave_interrupts_to_the_trainer(index: int, count: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
