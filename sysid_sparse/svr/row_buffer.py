"""A buffer of training rows, with appends in amortised time independent of its length."""

import numpy as np

from sysid_sparse._utils.arrays import Floats


class RowBuffer:
    """A copy of `X` and `y` that grows geometrically. New rows can be staged, then committed."""

    def __init__(self, X: Floats, y: Floats) -> None:
        self._X = np.array(X, order="C")
        self._y = np.array(y)
        self._row_count = len(y)

    def __len__(self) -> int:
        return self._row_count

    def stage_rows(self, X: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return views of the committed rows followed by `X` and `y`, without committing these."""
        start = self._row_count
        stop = start + len(y)
        if stop > len(self._y) or not self._y.flags.writeable:
            padding = len(y) + start // 2
            self._X = np.pad(self._X[:start], ((0, padding), (0, 0)))
            self._y = np.pad(self._y[:start], (0, padding))
        self._X[start:stop] = X
        self._y[start:stop] = y
        return self._X[:stop], self._y[:stop]

    def commit_rows(self, staged_count: int) -> None:
        """Add the `staged_count` rows of the last `stage_rows` call to the buffer."""
        self._row_count += staged_count

    def append_rows(self, X: Floats, y: Floats) -> None:
        """Stage and commit `X` and `y`."""
        self.stage_rows(X, y)
        self.commit_rows(len(y))
