"""From each person's time to an interval or a curve's value, by table lookup.

These give what `np.searchsorted` and `np.interp` do, several times as fast on unsorted times.
"""

import numpy as np

from dpsurv_gateway.arrays import Floats, Integers

# A larger table needs fewer correcting passes, and takes longer to build and more cache.
_SLOTS = 4096


class Intervals:
    """The intervals (edges[k], edges[k + 1]] between rising public edges that start at 0.

    Time 0 is in the first interval. A time past the last edge gets the index `len(edges) - 1`.
    """

    def __init__(self, edges: Floats) -> None:
        self._last = edges[-1]
        self._right = np.append(edges[1:], np.inf)
        # Slots rise with time, so an edge in an earlier slot than a time is below that time.
        edges_in_slot = np.bincount(self._slot(edges[1:]), minlength=_SLOTS + 1)
        self._first = np.cumsum(edges_in_slot) - edges_in_slot
        self._passes = int(edges_in_slot.max())

    def _slot(self, time: Floats) -> Integers:
        # The root makes slots finer near zero, where edges crowd.
        slot: Integers = (np.sqrt(np.minimum(time / self._last, 1)) * _SLOTS).astype(np.intp)
        return slot

    def index(self, time: Floats) -> Integers:
        index: Integers = self._first.take(self._slot(time), mode="clip")
        for _ in range(self._passes):
            index += time > self._right.take(index, mode="clip")
        return index


class Polyline:
    """The line through public points whose times rise from 0, level after the last.

    `values` is (..., times): several lines can share one lookup.
    """

    def __init__(self, times: Floats, values: Floats) -> None:
        self.intervals = Intervals(times)
        self._slope = np.zeros_like(values)
        self._slope[..., :-1] = np.diff(values) / np.diff(times)
        self._intercept = values - self._slope * times

    def __call__(self, time: Floats, index: Integers | None = None) -> Floats:
        """The values at `time`. Pass `intervals.index(time)` if it is at hand."""
        index = self.intervals.index(time) if index is None else index
        value: Floats = self._slope.take(index, axis=-1, mode="clip") * time
        value += self._intercept.take(index, axis=-1, mode="clip")
        return value
