"""Finds the ids that their rows have left in one increment. Each gets its rows back if it can, or else is named."""

import numpy as np

from evermeans.increment.snapshot import NEVER_LIVE
from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.settings import Settings
from evermeans.shard.protocol import Shard
from evermeans.shard.results import Flows
from evermeans.solver.lloyd import Clustering, Solver
from evermeans.solver.relocation import Baseline
from evermeans.solver.stable_ids import LEAST_SHARED


def may_be_deserted(shard: Shard, masses: Doubles) -> bool:
    """Return whether any id, of those masses at the last commit, may have lost too much. It is a cheap first look."""
    if (outflow := shard.outflow(len(masses))) is None:
        return False
    moved, gone = outflow
    return bool(((moved > 0) & (moved + gone > (0.99 - LEAST_SHARED) * masses)).any())


def keep_ids(
    settings: Settings, solver: Solver, clustering: Clustering, baseline: Baseline | None, may_reorder: bool
) -> tuple[Clustering, Baseline | None]:
    """Send each id that has lost its rows after them where that can be done, and else count it as renewed.

    Return the clustering and the baseline under their new ids.
    """
    flows = solver.shard.flows()
    if may_reorder:
        returns = _returns(flows, clustering.masses, solver.renewed)
        order = _reordering(returns, len(clustering.centers))
        moved = set(np.flatnonzero(order != np.arange(len(order))).tolist())
        solver.renewed = (solver.renewed | moved) - returns.keys()
        if moved:
            baseline = baseline and baseline.reordered(order)
            clustering = solver.converge(clustering.centers[order], settings)
            flows = solver.shard.flows()
    solver.renewed |= _deserted(flows)
    return clustering, baseline


def first_generations(clustering: Clustering, most_clusters: int) -> Longs:
    """Return each id's generation after a first increment."""
    generations = np.full(most_clusters, NEVER_LIVE)
    generations[np.flatnonzero(clustering.live)] = 0
    return generations


def next_generations(generations: Longs, clustering: Clustering, renewed: set[int]) -> tuple[Longs, tuple[int, ...]]:
    """Return each id's generation once these are renewed, and the ids that had one meaning and now have another."""
    if not renewed:
        return generations, ()
    live = clustering.live
    ids = [cluster for cluster in sorted(renewed) if cluster < len(live) and live[cluster]]
    generations = generations.copy()
    generations[ids] += 1
    return generations, tuple(cluster for cluster in ids if generations[cluster] > 0)


def _deserted(flows: Flows) -> set[int]:
    """Return the ids that keep too little of their rows."""
    previous, current, weights = flows
    kept = np.bincount(previous, weights * (previous == current))
    return set(np.flatnonzero(kept < LEAST_SHARED * np.bincount(previous, weights)).tolist())


def _returns(flows: Flows, masses: Doubles, renewed: set[int]) -> dict[int, int]:
    """Return, for each deserted or renewed id that can have its rows back, the id that they are under now."""
    previous, current, weights = flows
    earlier = np.bincount(previous, weights)
    claimants = _deserted(flows) | renewed
    free = claimants | (set(np.flatnonzero(masses).tolist()) - set(previous.tolist()))
    found: dict[int, int] = {}
    for pair in np.argsort(-weights, kind="stable").tolist():
        old, new = int(previous[pair]), int(current[pair])
        continues = weights[pair] >= LEAST_SHARED * max(earlier[old], masses[new])
        if continues and old in claimants and old not in found and new in free:
            found[old] = new
            free.remove(new)
    return found


def _reordering(returns: dict[int, int], ids: int) -> Longs:
    """Return, for each id, the one whose cluster it takes. Those that are displaced take the clusters left over."""
    order = np.arange(ids)
    order[list(returns)] = list(returns.values())
    order[sorted(set(returns.values()) - returns.keys())] = sorted(returns.keys() - set(returns.values()))
    return order
