"""One dataset in service: its public description, its policy, and the snapshot in memory."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from accountant.amounts import Budget
from accountant.attempts import sleep_out
from accountant.ledger import Ledger
from accountant.records import PolicyVersion
from dpsurv_gateway.errors import InvalidConfiguration, Unavailable
from dpsurv_gateway.records import Balance, DatasetInfo, LoadState

if TYPE_CHECKING:
    from dpsurv_gateway.chains.cohort import People
    from dpsurv_gateway.institution import Institution

# After a failed load, the last good snapshot serves this many seconds before the next try.
RETRY_AFTER = 30.0
# A generous time to load, in seconds, at once and for each million cells of a full registry.
_LOAD_SECONDS = 0.5, 0.4


class Loaded(NamedTuple):
    people: People
    data_version: int
    snapshot: int


class Holding:
    """A load replaces the snapshot whole, so a running analysis keeps the one that it began on."""

    def __init__(self, institution: Institution, name: str) -> None:
        self._institution = institution
        self.name = name
        self.turn_to_measure = institution.turn_to_measure
        self.config = institution.config.dataset(name)
        self.schema = self.config.public_schema()
        self.budget = Budget(self.config.budget.epsilon, self.config.budget.delta)
        self.policy = policy = institution.config.policy_of(name)
        self.policy_version = PolicyVersion(
            name=policy.name, version=policy.version, digest=policy.digest
        )
        delta = float(self.budget.delta) or None
        self.info = DatasetInfo(
            name=name, public_schema=self.schema, delta=delta, policy=policy.name
        )
        self._loading = threading.Lock()
        self._loaded: Loaded | None = None
        self._problem: str | None = None
        self._retry_at = 0.0

    @property
    def ledger(self) -> Ledger:
        return self._institution.ledger

    @cached_property
    def definition(self) -> str:
        return self.config.definition_digest()

    def balance(self) -> Balance:
        held = self.ledger.accounts.balance(self.name)
        return Balance.of(self.name, held, self.budget, self.policy)

    def deadline(self, seconds: float) -> datetime | None:
        """When an answer that should take `seconds` may be shown; None if answers are not held."""
        factor = self._institution.deadline_factor
        return None if factor is None else datetime.now(UTC) + timedelta(seconds=seconds * factor)

    def check_columns(self) -> None:
        """A database that is down is no mistake in the configuration: replays still work."""
        from dpsurv_gateway.registry.source import check_columns

        with suppress(Unavailable):
            check_columns(self.config)

    def state(self) -> LoadState:
        return LoadState(
            dataset=self.name,
            data_version=self.ledger.accounts.dataset(self.name).data_version,
            serving_version=self._loaded.data_version if self._loaded else None,
            problem=self._problem,
        )

    def refresh(self, actor: str) -> LoadState:
        """For stewards, so a failure is raised with its cause."""
        with self._loading:
            self._load(actor, refresh=True)
        return self.state()

    def is_current(self, data_version: int) -> bool:
        return self._loaded is not None and self._loaded.data_version >= data_version

    def loaded(self, data_version: int, actor: str) -> Loaded:
        """The snapshot of this data version or, if that cannot be loaded, the last good one."""
        if not self.is_current(data_version):
            with self._loading:
                if self._loaded is None and not self._serving:
                    # Without a server the analyst is the steward, and should hear the cause.
                    self._load(actor, refresh=False)
                elif not self.is_current(data_version) and time.monotonic() >= self._retry_at:
                    with suppress(InvalidConfiguration, Unavailable):
                        self._load(actor, refresh=False)
        if self._loaded is None:
            raise Unavailable(
                f"the dataset {self.name!r} cannot be loaded now, and nothing was charged; "
                "`dpsurv status` shows a steward the cause"
            )
        return self._loaded

    @property
    def _serving(self) -> bool:
        return self._institution.deadline_factor is not None

    def _load(self, actor: str, *, refresh: bool) -> None:
        ledger = self.ledger
        # Read before the load, so that a refresh elsewhere meanwhile is not taken as loaded here.
        version = ledger.accounts.dataset(self.name).data_version
        try:
            people = self._read()
        except (InvalidConfiguration, Unavailable) as error:
            self._problem, self._retry_at = str(error), time.monotonic() + RETRY_AFTER
            ledger.note("load failed", actor=actor, dataset=self.name)
            raise
        logged = ledger.accounts.record_load(self.name, actor=actor, refresh=refresh)
        self._loaded = Loaded(people, version + refresh, logged.snapshot)
        self._problem, self._retry_at = None, 0.0

    def _read(self) -> People:
        """A load's duration would tell the registry's size, so its outcome too is held."""
        from dpsurv_gateway.registry.snapshot import load_snapshot

        began = time.monotonic()
        try:
            return load_snapshot(self.config, padded=self._serving).people
        finally:
            if factor := self._institution.deadline_factor:
                cells = self.schema.max_people * (len(self.schema.columns) + 3) / 1e6
                sleep_out(began, factor * (_LOAD_SECONDS[0] + _LOAD_SECONDS[1] * cells))
