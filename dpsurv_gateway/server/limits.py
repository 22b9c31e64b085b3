"""Limits on a user's rate, and on how many requests are open at once.

A request stays open through its hold, whose length is public. If its place were freed when its
measurement ended, probing for a free place would time that measurement.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dpsurv_gateway.errors import Overloaded
from dpsurv_gateway.settings import ServerSettings

# A user may spend this many seconds of their rate at once.
BURST_SECONDS = 5


class Limits:
    """For the event loop's thread only, so it needs no lock."""

    def __init__(self, settings: ServerSettings, clock: Callable[[], float] = time.monotonic):
        self._settings = settings
        self._clock = clock
        self._open: Counter[str] = Counter()
        self._paid_until: dict[str, float] = {}

    @contextmanager
    def admitting(self, user: str) -> Iterator[None]:
        """Hold a place for one request, or raise `Overloaded` at once."""
        settings = self._settings
        if self._open[user] >= settings.max_open_requests_per_user:
            raise Overloaded(
                f"you have {self._open[user]} requests open, which is the limit; nothing was "
                "charged. Wait for one to finish"
            )
        if self._open.total() >= settings.max_open_requests:
            raise Overloaded("the server is at its limit of open requests; nothing was charged")
        self._spend_rate(user)
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1

    def _spend_rate(self, user: str) -> None:
        now, rate = self._clock(), self._settings.requests_per_second
        paid_until = max(self._paid_until.get(user, now), now)
        if paid_until - now >= BURST_SECONDS:
            raise Overloaded(
                f"you are over the limit of {rate:g} requests a second; nothing was charged"
            )
        self._paid_until[user] = paid_until + 1 / rate
