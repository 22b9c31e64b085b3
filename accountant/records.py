"""What goes into the ledger and what comes out. Every record is frozen and goes to JSON."""

from datetime import date, datetime, timedelta
from decimal import Decimal, localcontext
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, PlainSerializer

from accountant.amounts import EXACT, ZERO, Budget, Currency, Price, plain


def written(amount: Decimal) -> str:
    """The one way an amount is written down."""
    return f"{plain(amount):f}"


Amount: TypeAlias = Annotated[Decimal, PlainSerializer(written, when_used="json")]
Json: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["analyst", "steward", "auditor"]
ApprovalState: TypeAlias = Literal["pending", "approved", "denied", "used", "void"]
Kind: TypeAlias = Literal[
    # requests
    "charge", "release", "failed", "lost", "replay", "refusal",
    # budgets and data
    "account", "budget", "reserve", "dataset", "load", "refresh", "policy",
    # people
    "user", "token", "project", "approval",
    # the ledger itself
    "created", "anchor", "key", "reconciled", "recovered", "note",
]  # fmt: skip


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class PolicyVersion(Record):
    name: str
    version: str | int
    digest: str


class Limit(Record):
    """A ceiling that the caller adds to the account's own, as an amount (`Budget.amount`).

    Without a `period` it bounds all spending on the account; with one, what the actor has spent
    on the account within that long before now. A refusal names `rule`.
    """

    rule: str
    amount: Amount
    period: timedelta | None = None


class Order(Record):
    """A request as the ledger sees it."""

    actor: str
    dataset: str
    price: Price
    request: Json
    """Logged as it is. Leave the idempotency key out: retries and approvals compare this."""
    question: str
    """A digest of what is asked. Equal questions on equal data share a release."""
    definition: str
    """A digest of the dataset's definition."""
    data_version: int
    snapshot: int | None = None
    policy: PolicyVersion | None = None
    project: str | None = None
    key: str | None = None
    """The idempotency key, which is the actor's own."""
    fresh: bool = False
    limits: tuple[Limit, ...] = ()
    needs_approval: bool = False


class Quote(Record):
    """What charging an order would do now. `available` is under the tightest ceiling."""

    replay: bool
    available: Amount
    refusal: str | None = None
    rule: str | None = None


class Release(Record):
    """A stored answer. `actor`, `project` and `request` are of whoever paid for or replayed it."""

    id: int
    """The number of the entry that charged for it."""
    dataset: str
    actor: str
    project: str | None
    request: Json
    result: Json
    price: Price
    """What the first asker paid. A replay is free."""
    policy: PolicyVersion | None
    data_version: int
    snapshot: int | None
    released_at: datetime
    receipt: str
    replay: bool


class Entry(Record):
    """One link of the chain. `cost` is in the currency of `account`."""

    seq: int
    at: datetime
    kind: Kind
    actor: str
    dataset: str | None
    account: str | None
    project: str | None
    cost: Amount | None
    detail: Json
    previous: str
    hash: str


class Page(Record):
    """Entries, newest first. Pass `older` as `before` for the next page; None is the end."""

    entries: tuple[Entry, ...]
    older: int | None


class Account(Record):
    """A budget and what was spent of it, as the ledger and the anchor both keep it."""

    name: str
    epsilon: Amount
    delta: Amount
    reserve: Amount = ZERO
    sources: tuple[str, ...] = ()
    tally: dict[str, Amount] = {}
    """Spend by "writer:project", where a writer is the anchor that the charge went through.

    A writer stops if the ledger forgets its charges, so its parts only ever grow. The larger of
    each part therefore merges any two histories of the account exactly.
    """

    @property
    def budget(self) -> Budget:
        return Budget(self.epsilon, self.delta)

    @property
    def spent(self) -> Decimal:
        with localcontext(EXACT):
            return plain(sum(self.tally.values(), ZERO))

    def spent_by_project(self) -> dict[str, Decimal]:
        spent: dict[str, Decimal] = {}
        for part, amount in self.tally.items():
            if project := part.partition(":")[2]:
                spent[project] = plain(EXACT.add(spent.get(project, ZERO), amount))
        return spent

    def charged(self, cost: Decimal, writer: str, project: str | None = None) -> "Account":
        part = f"{writer}:{project or ''}"
        tally = {**self.tally, part: EXACT.add(self.tally.get(part, ZERO), cost)}
        return self.model_copy(update={"tally": tally})

    def terms(self) -> Json:
        """What an entry records whenever a steward changes the account."""
        return self.model_dump(mode="json", exclude={"name", "tally"})


class Balance(Record):
    """An account now. Amounts are in `currency`; `budget` turns them into epsilons and counts."""

    account: str
    datasets: tuple[str, ...]
    budget: Budget
    currency: Currency
    total: Amount
    spent: Amount
    remaining: Amount
    reserve: Amount
    allotted: Amount
    """The unspent allowances of projects that have not ended."""
    available: Amount
    """What a request outside any project can use."""
    share_used: float


class Dataset(Record):
    name: str
    account: str
    data_version: int
    snapshot: int
    """How many times it has been loaded."""


class Spend(Record):
    """The charges of one group: a day (UTC, as 2027-01-31), an actor, a project or a dataset."""

    group: str | None
    requests: int
    amount: Amount


class User(Record):
    name: str
    roles: tuple[Role, ...]
    datasets: tuple[str, ...]
    disabled: bool


class Token(Record):
    """What is known of a token. Its secret is not."""

    id: str
    user: str
    label: str
    issued_at: datetime
    expires_at: datetime
    revoked: bool


class Project(Record):
    """An allowance inside an account, for its members, up to and including the day `ends` (UTC)."""

    name: str
    dataset: str
    account: str
    members: tuple[str, ...]
    protocol: str
    ends: date
    epsilon: Amount
    allowance: Amount
    spent: Amount

    @property
    def remaining(self) -> Decimal:
        return plain(max(EXACT.subtract(self.allowance, self.spent), ZERO))


class Approval(Record):
    id: int
    state: ApprovalState
    actor: str
    dataset: str
    project: str | None
    request: Json
    epsilon: Amount
    cost: Amount
    requested_at: datetime
    decided_by: str | None = None
    decided_at: datetime | None = None
    reason: str | None = None
    charge: int | None = None
    """The id of the release that used it."""


class Head(Record):
    """The newest entry, and the key that signs for the ledger."""

    seq: int
    hash: str
    at: datetime
    public_key: str
    checkpoint: str


class AccountTotal(Record):
    account: str
    budget: Budget
    spent: Amount


class Verified(Record):
    """What a verification that passed has recomputed."""

    entries: int
    head: str
    last_at: datetime
    accounts: tuple[AccountTotal, ...]
    counts: dict[str, int]
    """Entries by kind. A `reconciled` one means that the ledger was once restored or replaced."""
    unfinished: int
    """Charges that are still running, or were lost."""
    pins: int
    """How many receipts and checkpoints from outside it was held against."""


class Reconciled(Record):
    """`recovered` is, by account, the spend that only the anchor remembered."""

    problem: str
    recovered: dict[str, Amount] = {}
    tokens_revoked: int = 0
    approvals_voided: int = 0
