"""One configuration at work: its ledger and its datasets, shared by all its users."""

import getpass
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from accountant.audit import Audit
from accountant.errors import Invalid
from accountant.ledger import Ledger
from accountant.records import Release, User
from dpsurv_gateway.config import Config, load_config
from dpsurv_gateway.errors import InvalidConfiguration
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.holding import Holding
from dpsurv_gateway.operations import EVERYONE, gateway_errors
from dpsurv_gateway.records import StoredRelease, presented

# Measurements under this many seconds are mostly Python, so together they would only fight over the
# interpreter's lock. They run one at a time.
BRIEF = 0.2


def open(path: str | Path = "dpsurv.toml", *, user: str | None = None) -> Gateway:
    """Open a configuration in this process, as its steward.

    Requests still pass policy and are charged. The ledger names `user`, or else the login.
    """
    institution = Institution(load_config(path), operator=user)
    try:
        institution.start()
    except BaseException:
        institution.close()
        raise
    return institution.as_operator()


def operator_name(given: str | None) -> str:
    """The name under which acts in this process are logged."""
    return given or f"local:{getpass.getuser()}"


class Institution:
    """`deadline_factor` scales the deadline to which answers are held; None holds nothing.

    The ledger is opened on first use, so that an auditor can read one that has stopped.
    """

    def __init__(
        self, config: Config, *, operator: str | None = None, deadline_factor: float | None = None
    ) -> None:
        self.config = config
        self.operator = operator_name(operator)
        self.deadline_factor = deadline_factor
        self._measuring = threading.BoundedSemaphore(config.server.max_measurements)
        self._measuring_briefly = threading.Lock()
        self.holdings = {name: Holding(self, name) for name in config.datasets}
        self._ledgers: dict[bool, Ledger] = {}
        self._opening = threading.Lock()

    @contextmanager
    def turn_to_measure(self, seconds: float) -> Iterator[None]:
        """Wait for a turn to run a measurement that should take at most `seconds`."""
        with self._measuring_briefly if seconds < BRIEF else nullcontext(), self._measuring:
            yield

    def start(self) -> None:
        """Refuse now what would fail later: a column that is not there, or a stopped ledger."""
        for holding in self.holdings.values():
            holding.check_columns()
        with gateway_errors():
            self._ledger(audit_only=False)

    def close(self) -> None:
        with self._opening:
            while self._ledgers:
                self._ledgers.popitem()[1].close()

    def as_operator(self) -> Gateway:
        """Whoever holds the configuration holds the credentials, and so has every role."""
        everything = tuple(self.holdings)
        return Gateway(
            self, User(name=self.operator, roles=EVERYONE, datasets=everything, disabled=False)
        )

    @property
    def ledger(self) -> Ledger:
        return self._ledger(audit_only=False)

    @property
    def audit(self) -> Audit:
        return self._ledger(audit_only=False not in self._ledgers).audit

    def stored(self, release: Release) -> StoredRelease:
        holding = self.holdings.get(release.dataset)
        result = presented(release, holding.policy if holding else None)
        shown = {name: value for name, value in release if name in StoredRelease.model_fields}
        return StoredRelease(**shown, answer=result.model_dump(mode="json"))

    def _ledger(self, *, audit_only: bool) -> Ledger:
        with self._opening:
            if audit_only not in self._ledgers:
                config = self.config
                ledger = Ledger(
                    config.ledger,
                    anchor=config.anchor,
                    key=config.signing_key,
                    audit_only=audit_only,
                )
                try:
                    if not audit_only:
                        self._declare(ledger)
                except BaseException:
                    ledger.close()
                    raise
                self._ledgers[audit_only] = ledger
            return self._ledgers[audit_only]

    def _declare(self, ledger: Ledger) -> None:
        for name, holding in self.holdings.items():
            try:
                ledger.accounts.open(
                    name,
                    source=holding.config.source_identity(),
                    budget=holding.budget,
                    account=holding.config.account,
                    actor=self.operator,
                )
            except Invalid as error:
                raise InvalidConfiguration(f"datasets.{name}: {error}") from None
            rules = holding.policy.model_dump(mode="json")
            ledger.accounts.record_policy(name, holding.policy_version, rules, actor=self.operator)
