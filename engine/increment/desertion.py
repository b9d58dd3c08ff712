"""Ids that their rows have left in one increment. Each gets its rows back if it can, and is otherwise named."""

import functools
from typing import NamedTuple

import numpy as np

from evermeans.kernels.runtime.arrays import Doubles, Longs
from evermeans.shard import queries
from evermeans.shard.local import LocalShard
from evermeans.shard.protocol import Shard
from evermeans.solver.stable_ids import LEAST_SHARED

STEP = 2**16  # labels compared at a time, so that scratch space stays small


class Flows(NamedTuple):
    """The weight of the earlier rows that went from one id to another, or stayed, for each pair that has any."""

    previous: Longs
    current: Longs
    weights: Doubles

    @classmethod
    def since_commit(cls, shard: Shard) -> "Flows":
        """It takes a pass over the labels."""
        return _added_up(*map(np.concatenate, zip(*shard.each(_flows), strict=True)))

    @property
    def deserted(self) -> set[int]:
        """The ids that keep too little of their rows."""
        kept = np.bincount(self.previous, self.weights * (self.previous == self.current))
        return set(np.flatnonzero(kept < LEAST_SHARED * np.bincount(self.previous, self.weights)).tolist())

    def returns(self, masses: Doubles, renewed: set[int]) -> dict[int, int]:
        """For each deserted or renewed id that can have its rows back, the id that they are under now."""
        previous, current, weights = self
        earlier, claimants = np.bincount(previous, weights), self.deserted | renewed
        free = claimants | (set(np.flatnonzero(masses).tolist()) - set(previous.tolist()))
        found: dict[int, int] = {}
        for pair in np.argsort(-weights, kind="stable").tolist():
            old, new = int(previous[pair]), int(current[pair])
            continues = weights[pair] >= LEAST_SHARED * max(earlier[old], masses[new])
            if continues and old in claimants and old not in found and new in free:
                found[old] = new
                free.remove(new)
        return found


def may_be_deserted(shard: Shard, masses: Doubles) -> bool:
    """Whether any id, of those masses at the last commit, may have lost too much. It looks only at what has changed."""
    if not (parts := [part for part in shard.each(_outflow, len(masses)) if part is not None]):
        return False
    moved, gone = functools.reduce(np.add, parts)
    return bool(((moved > 0) & (moved + gone > (0.99 - LEAST_SHARED) * masses)).any())


def reordering(returns: dict[int, int], ids: int) -> Longs:
    """For each id, the one whose cluster it takes. Those that are displaced take the clusters left over."""
    order = np.arange(ids)
    order[list(returns)] = list(returns.values())
    order[sorted(set(returns.values()) - returns.keys())] = sorted(returns.keys() - set(returns.values()))
    return order


def _outflow(shard: LocalShard, ids: int) -> Doubles | None:
    """Two rows: the weight that may have left each id for another, and the weight that has left the clusters."""
    if not len(changed := shard.labelling.changed()):
        return None
    weights, sums = shard.table.view("weights"), np.zeros(2 * ids)
    for slots in (changed[start : start + STEP] for start in range(0, len(changed), STEP)):
        previous = shard.labelling.committed.view()[slots]
        is_out = (shard.labels[slots] < 0) & (shard.table.keys is None)  # a row with a key may have been replaced
        places = np.where(previous < 0, 2 * ids, previous + ids * is_out)
        sums += np.bincount(places, weights[slots] if len(weights) else None, 2 * ids)[: 2 * ids]
    return sums.reshape(2, ids)


def _flows(shard: LocalShard) -> Flows:
    previous, weights = shard.labelling.committed.view(), shard.table.view("weights")
    current = shard.labels[: len(previous)]
    if shard.table.keys is not None:
        replaced, heirs = queries.heirs(shard, shard.labelling.changed())
        current = current.copy()
        current[replaced] = shard.labels[heirs]
    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for start in range(0, len(previous), STEP):
        old, new = previous[start : start + STEP], current[start : start + STEP]
        own = ((old >= 0) & (new >= 0)) * (weights[start : start + len(old)] if len(weights) else 1.0)
        stayed = np.bincount(np.maximum(old, 0), own * (old == new))
        ids, moved = np.flatnonzero(stayed), np.flatnonzero((old != new) & (own > 0))
        parts.append(
            _added_up(np.append(ids, old[moved]), np.append(ids, new[moved]), np.append(stayed[ids], own[moved]))
        )
    return _added_up(*map(np.concatenate, zip(*parts, strict=True)))


def _added_up(previous: Longs, current: Longs, weights: Doubles) -> Flows:
    pairs, places = np.unique(previous << 32 | current, return_inverse=True)
    return Flows(pairs >> 32, pairs & (2**32 - 1), np.bincount(places, weights, len(pairs)).astype(np.float64))
