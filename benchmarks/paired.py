"""Tables of text-to-visual recalls over seeds, with the intervals of `vlmo eval --baseline`."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from vlmo_jax.evaluation.paired import Marks, intervals
from vlmo_jax.evaluation.recall import RECALL_AT, Ranks

Owners = Int[np.ndarray, "queries"]  # the picture or clip that each query describes
Places = Float[np.ndarray, "*seeds queries k"]  # the chance of a place within each k of RECALL_AT


def places_of(scores: Float[np.ndarray, "queries items"], owners: Owners) -> Places:
    """Of each query's own item. As in `vlmo eval`, a tie earns its mean over a random order."""
    own = np.take_along_axis(scores, owners[:, None], axis=1)
    above, tied = (scores > own).sum(axis=1), (scores == own).sum(axis=1)
    ranks = Ranks(np.arange(len(owners)), above, tied, right=np.ones_like(tied))
    return np.stack([ranks.within(k) for k in RECALL_AT], axis=-1)


def found(places: Places, k: int) -> Float[np.ndarray, "seeds queries"]:
    return np.atleast_2d(places[..., RECALL_AT.index(k)])


def interval(values: Float[np.ndarray, "queries"], owners: Owners, form: str = ".1f") -> str:
    """Their mean in percent, and its 95% interval."""
    return format(intervals([Marks(values, owners)])[0], form)


def gain(places: Places, baseline: Places, owners: Owners) -> str:
    """The change in R@1, averaged over any seeds."""
    return interval(found(places, 1).mean(axis=0) - found(baseline, 1).mean(axis=0), owners, "+.1f")


def recall(places: Places, k: int) -> str:
    """With the standard deviation of the seeds, where there are several."""
    by_seed = 100 * found(places, k).mean(axis=1)
    deviation = f" ± {by_seed.std(ddof=1):.1f}" if len(by_seed) > 1 else ""
    return f"{by_seed.mean():.1f}{deviation}"


def print_table(title: str, rows: Mapping[str, Places], baseline: str, owners: Owners) -> None:
    """In Markdown. `baseline` names the row that the others are compared with."""
    header = [title, *(f"R@{k}" for k in RECALL_AT), "change in R@1"]
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for name, places in rows.items():
        change = "baseline" if name == baseline else gain(places, rows[baseline], owners)
        cells = [name, *(recall(places, k) for k in RECALL_AT), change]
        print(f"| {' | '.join(cells)} |", flush=True)
