"""Builds an estimator from a saved state."""

import os

from evermeans.estimators.kmeans import StreamingKMeans
from evermeans.estimators.ngac import NGAC
from evermeans.state.folder import StateFolder, reporting_damage
from evermeans.state.model_record import ModelRecord
from evermeans.state.reading import read_state


def load(folder: str | os.PathLike[str], *, rows: bool = True, shards: int | None = None) -> StreamingKMeans | NGAC:
    """Open a saved model. Another process may be saving to the folder meanwhile.

    Args:
        folder: Where `save`, or the command line's `--state`, wrote it.
        rows: Whether to open its rows, which are read as they are needed. Without them it only predicts.
        shards: How many Ray actors to put the rows on. None keeps them in this process.

    Returns:
        An estimator of the class that was saved, which goes on as if it had never stopped.

    Raises:
        StateError: The folder holds no state, a damaged one, or one from a newer version. Damage to the rows of a
            large state shows in the call that first reads them.

    Example:
        >>> from evermeans import StreamingKMeans, load
        >>> StreamingKMeans(2).fit([[0], [2], [10]]).save("state")
        >>> load("state").partial_fit([[12]]).cluster_centers_.tolist()
        [[11.0], [1.0]]
    """
    state = StateFolder(folder)

    def restored(record: ModelRecord) -> StreamingKMeans | NGAC:
        estimator = (NGAC if record.settings.kind == "NGAC" else StreamingKMeans)(**record.settings.given)
        if shards is not None:
            estimator.set_params(shards=shards).inner.settings()
        with reporting_damage(state):
            return estimator.set_params(**estimator.inner.restore(record))

    return read_state(state, rows, restored)
