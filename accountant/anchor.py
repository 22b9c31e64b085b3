"""The record of the chain's head, kept outside the ledger so that a restore cannot rewind it."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from accountant.database import LOCK_PATIENCE
from accountant.errors import LedgerUnavailable
from accountant.records import Account, Record


class Anchor(Record):
    """A committed state of the ledger. `id` tells this anchor from those of other replicas."""

    id: str
    seq: int
    hash: str
    accounts: tuple[Account, ...]

    def forgotten(self, accounts: Mapping[str, Account]) -> str | None:
        """The name of an account of which these show less spent than the anchor saw."""
        for known in self.accounts:
            tally = accounts[known.name].tally if known.name in accounts else {}
            if any(tally.get(part, Decimal(0)) < spent for part, spent in known.tally.items()):
                return known.name
        return None


class AnchorFile:
    """It is written after the commit, so a crash leaves it behind the ledger and never ahead."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(f"{path}.lock", timeout=LOCK_PATIENCE)
        self._last: Anchor | None = None
        self._offered: deque[Anchor] = deque()
        self._turn = threading.Lock()

    def read(self) -> Anchor | None:
        """The anchor, or the last one seen if the file has been deleted since."""
        try:
            self._last = Anchor.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as fault:
            raise self._unusable(fault) from None
        except ValidationError:
            raise LedgerUnavailable(
                f"the ledger's anchor {self.path.name} is damaged. Check the ledger against a"
                " recent receipt, then move the anchor aside; the next start makes a new one."
            ) from None
        return self._last

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock.acquire(poll_interval=0.002):
                yield
        except OSError as fault:
            raise self._unusable(fault) from None

    def advance(self, anchor: Anchor) -> None:
        """Write `anchor`, unless another thread or process has written a later one."""
        self._offered.append(anchor)
        with self._turn:
            # One write serves every thread that queued during the last.
            offered = [self._offered.popleft() for _ in range(len(self._offered))]
            if not offered and self._last is not None and self._last.seq >= anchor.seq:
                return
            newest = max([anchor, *offered], key=lambda state: state.seq)
            with self.locked():
                current = self.read()
                if current is None or current.seq < newest.seq or not self.path.exists():
                    self.replace(newest)

    def replace(self, anchor: Anchor) -> None:
        """Write `anchor` whatever is there. Call this while `locked`."""
        draft = Path(f"{self.path}.new")
        with draft.open("wb") as file:
            file.write(anchor.model_dump_json(indent=1).encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
        self._last = anchor

    def _unusable(self, fault: OSError) -> LedgerUnavailable:
        cause = (fault.strerror or "another process has held its lock for too long").lower()
        return LedgerUnavailable(f"the ledger's anchor {self.path.name} is unavailable: {cause}")
