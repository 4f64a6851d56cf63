"""Records that share a picture through their pairs, and so have to share a split."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt64

Ranks = UInt64[np.ndarray, "records"]


def leaders(ranks: Ranks, links: Sequence[int], precedence: Int[np.ndarray, "records"]) -> Ranks:
    """For each of the sorted `ranks`, the one that stands for all that it is linked with.

    That is the one of least `precedence`, and then of least rank. `links` holds a record's rank
    and then a query picture's, for each pair.
    """
    if not links:
        return ranks
    from scipy.sparse import coo_array  # here, since it is slow to import
    from scipy.sparse.csgraph import connected_components

    pairs = np.array(links, np.uint64).reshape(-1, 2)
    pictures = np.union1d(ranks, pairs)
    ends = tuple(pictures.searchsorted(pairs.T))
    graph = coo_array((np.ones(len(pairs), bool), ends), (len(pictures),) * 2)
    groups = connected_components(graph, directed=False)[1][pictures.searchsorted(ranks)]
    order = np.argsort(precedence, kind="stable")
    _, firsts, group_of = np.unique(groups[order], return_index=True, return_inverse=True)
    return ranks[order[firsts][group_of]][np.argsort(order)]
