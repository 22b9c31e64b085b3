"""A gateway as one user sees it. `dpsurv.open` and `dpsurv.connect` both return one."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field

from accountant import records as ledger
from dpsurv_gateway.dataset import Dataset
from dpsurv_gateway.errors import Forbidden, NotFound, unknown
from dpsurv_gateway.operations import (
    ANALYST,
    EVERYONE,
    OVERSEERS,
    STEWARD,
    Operation,
    gateway_errors,
    operation,
)
from dpsurv_gateway.quotes import MAX_ORDERS, Order, Quote
from dpsurv_gateway.records import (
    Balance,
    DatasetInfo,
    IssuedToken,
    LoadState,
    PolicyInForce,
    StoredRelease,
)
from dpsurv_gateway.requests import validated
from dpsurv_gateway.results import Result

if TYPE_CHECKING:
    from dpsurv_gateway.holding import Holding
    from dpsurv_gateway.institution import Institution

Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Names: TypeAlias = Annotated[tuple[Name, ...], Field(max_length=1000)]
Id: TypeAlias = Annotated[int, Field(ge=1, lt=2**63)]
Limit: TypeAlias = Annotated[int, Field(ge=1, le=1000, description="The most to list.")]
Before: TypeAlias = Annotated[Id | None, Field(description="List only older ones than this.")]
Epsilon: TypeAlias = Annotated[Decimal, Field(ge=0, le=10**9, description="The amount.")]
Reason: TypeAlias = Annotated[str, Field(max_length=2000, description="Why, for the ledger.")]
Roles: TypeAlias = Annotated[
    tuple[ledger.Role, ...], Field(description="analyst, steward or auditor.")
]


class Gateway:
    """Datasets for analysts, and the acts of stewards and auditors.

    Every method below passes through `perform`, which checks the user's roles.
    """

    def __init__(self, institution: "Institution", user: ledger.User) -> None:
        self._institution = institution
        self._user = user

    def perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        if not set(operation.roles) & set(self._user.roles):
            raise Forbidden(f"{operation.name} needs the role {' or '.join(operation.roles)}")
        with gateway_errors():
            return operation.function(self, **dict(validated(operation.arguments, arguments)))

    def close(self) -> None:
        self._institution.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def dataset(self, name: str) -> Dataset:
        """A dataset, with the analyses as its methods."""
        info = self.dataset_info(name)
        return Dataset(self, info.name, info.public_schema, info.delta)

    @property
    def _oversees(self) -> bool:
        return bool(set(OVERSEERS) & set(self._user.roles))

    def _visible(self, *, to_query: bool = False) -> dict[str, "Holding"]:
        """Overseers see every dataset, but anyone queries only those they were admitted to."""
        everything = self._oversees and not to_query
        holdings = self._institution.holdings.items()
        return {name: held for name, held in holdings if everything or name in self._user.datasets}

    def _holding(self, dataset: str, *, to_query: bool = False) -> "Holding":
        visible = self._visible(to_query=to_query)
        if dataset not in visible:
            raise NotFound(unknown("dataset", dataset, visible))
        return visible[dataset]

    def _audience(self) -> dict[str, Any]:
        """Whose releases the user may see."""
        if self._oversees:
            return {}
        return {"actor": self._user.name, "projects": [project.name for project in self.projects()]}

    # Analysts

    @operation("GET /me", EVERYONE)
    def me(self) -> ledger.User:
        """Who you are to this gateway."""
        return self._user

    @operation("GET /datasets", EVERYONE)
    def datasets(self) -> list[DatasetInfo]:
        """The datasets that you can see, with their columns."""
        return [holding.info for holding in self._visible().values()]

    @operation("GET /datasets/{dataset}", EVERYONE)
    def dataset_info(self, dataset: Name) -> DatasetInfo:
        """A dataset's public schema."""
        return self._holding(dataset).info

    @operation("POST /datasets/{dataset}/analyses/{analysis}", ANALYST)
    def run(self, dataset: Name, analysis: Name, arguments: Mapping[str, Any]) -> Result:
        """Make a request, which is charged unless a stored release answers it."""
        from dpsurv_gateway.request_path import answer

        return answer(self._holding(dataset, to_query=True), self._user.name, analysis, arguments)

    @operation("POST /datasets/{dataset}/quote", ANALYST)
    def quote(
        self, dataset: Name, orders: Annotated[list[Order], Field(max_length=MAX_ORDERS)]
    ) -> Quote:
        """The price of a batch of requests, and any refusal. It is free and reads no data."""
        from dpsurv_gateway.request_path import quote

        return quote(self._holding(dataset, to_query=True), self._user.name, orders)

    @operation("GET /datasets/{dataset}/budget", EVERYONE)
    def budget(self, dataset: Name) -> Balance:
        """A dataset's budget: what is spent and what is left."""
        return self._holding(dataset).balance()

    @operation("GET /datasets/{dataset}/policy", EVERYONE)
    def policy(self, dataset: Name) -> PolicyInForce:
        """The rules in force on a dataset."""
        return PolicyInForce(dataset=dataset, rules=self._holding(dataset).policy)

    @operation("GET /releases", EVERYONE)
    def releases(
        self, *, dataset: Name | None = None, before: Before = None, limit: Limit = 50
    ) -> list[StoredRelease]:
        """Stored releases, newest first: an analyst's own, and those of their projects."""
        found = self._institution.ledger.releases.find(
            **self._audience(), dataset=dataset, before=before, limit=limit
        )
        shown = (r for r in found if self._oversees or r.dataset in self._user.datasets)
        return [self._institution.stored(release) for release in shown]

    @operation("GET /releases/{release}", EVERYONE)
    def release(self, release: Id) -> StoredRelease:
        """One stored release, with its request and receipt."""
        found = self._institution.ledger.releases.get(release, **self._audience())
        if not self._oversees:
            self._holding(found.dataset)
        return self._institution.stored(found)

    @operation("GET /projects", EVERYONE)
    def projects(self) -> list[ledger.Project]:
        """Projects and their allowances. An analyst sees their own."""
        member = None if self._oversees else self._user.name
        return self._institution.ledger.projects.all(member=member)

    @operation("GET /approvals", EVERYONE)
    def approvals(
        self, *, state: ledger.ApprovalState | None = None, before: Before = None, limit: Limit = 50
    ) -> list[ledger.Approval]:
        """Requests that need a steward, newest first. An analyst sees their own."""
        author = None if self._oversees else self._user.name
        approvals = self._institution.ledger.approvals
        return approvals.find(state=state, actor=author, before=before, limit=limit)

    # Stewards

    @operation("POST /datasets/{dataset}/refresh", STEWARD)
    def refresh(self, dataset: Name) -> LoadState:
        """Read the table again and start a new data version. The budget stays as it is."""
        return self._holding(dataset).refresh(self._user.name)

    @operation("GET /status", STEWARD)
    def status(self) -> list[LoadState]:
        """Which data version each dataset serves, and why its last load failed."""
        return [holding.state() for holding in self._visible().values()]

    @operation("PUT /datasets/{dataset}/budget", STEWARD)
    def set_budget(self, dataset: Name, *, epsilon: Epsilon, reason: Reason) -> Balance:
        """Raise or lower a dataset's budget."""
        holding = self._holding(dataset)
        holding.ledger.accounts.set_budget(dataset, epsilon, actor=self._user.name, reason=reason)
        return holding.balance()

    @operation("PUT /datasets/{dataset}/reserve", STEWARD)
    def set_reserve(self, dataset: Name, *, epsilon: Epsilon, reason: Reason) -> Balance:
        """Hold back part of a budget, so that nobody can spend it. 0 frees it."""
        holding = self._holding(dataset)
        holding.ledger.accounts.set_reserve(dataset, epsilon, actor=self._user.name, reason=reason)
        return holding.balance()

    @operation("GET /users", OVERSEERS)
    def users(self) -> list[ledger.User]:
        """Every user, with their roles and datasets."""
        return self._institution.ledger.users.all()

    @operation("POST /users", STEWARD)
    def add_user(self, name: Name, *, roles: Roles, datasets: Names = ()) -> ledger.User:
        """Admit a user. An analyst can query only the datasets named here."""
        users = self._institution.ledger.users
        return users.add(name, roles=roles, datasets=datasets, actor=self._user.name)

    @operation("PATCH /users", STEWARD)
    def change_user(
        self,
        name: Name,
        *,
        roles: Roles | None = None,
        datasets: Names | None = None,
        disabled: bool | None = None,
    ) -> ledger.User:
        """Replace a user's roles or datasets, or disable them and revoke their tokens."""
        return self._institution.ledger.users.change(
            name, roles=roles, datasets=datasets, disabled=disabled, actor=self._user.name
        )

    @operation("GET /tokens", OVERSEERS)
    def tokens(self, *, user: Name | None = None) -> list[ledger.Token]:
        """The tokens that were issued, without their secrets."""
        return self._institution.ledger.users.tokens(user)

    @operation("POST /tokens", STEWARD)
    def issue_token(
        self,
        user: Name,
        *,
        days: Annotated[float, Field(gt=0, le=3660, description="Its lifetime.")] = 90,
        label: Name | None = None,
    ) -> IssuedToken:
        """Make a token for a user. It is shown once."""
        secret, token = self._institution.ledger.users.issue_token(
            user, lifetime=timedelta(days), label=label or "", actor=self._user.name
        )
        return IssuedToken(secret=secret, token=token)

    @operation("DELETE /tokens/{token_id}", STEWARD)
    def revoke_token(self, token_id: Name) -> ledger.Token:
        """Revoke a token by its id, at once."""
        return self._institution.ledger.users.revoke_token(token_id, actor=self._user.name)

    @operation("POST /projects", STEWARD)
    def add_project(
        self,
        name: Name,
        *,
        dataset: Name,
        members: Names,
        protocol: Name,
        ends: date,
        epsilon: Epsilon,
    ) -> ledger.Project:
        """Set aside an allowance for a project's members, until the day that it ends."""
        return self._institution.ledger.projects.add(
            name,
            dataset=dataset,
            members=members,
            protocol=protocol,
            ends=ends,
            epsilon=epsilon,
            actor=self._user.name,
        )

    @operation("PATCH /projects", STEWARD)
    def change_project(
        self,
        name: Name,
        *,
        members: Names | None = None,
        protocol: Name | None = None,
        ends: date | None = None,
        epsilon: Epsilon | None = None,
    ) -> ledger.Project:
        """Replace a project's members, protocol, end date or allowance."""
        return self._institution.ledger.projects.change(
            name,
            members=members,
            protocol=protocol,
            ends=ends,
            epsilon=epsilon,
            actor=self._user.name,
        )

    @operation("POST /approvals/{approval}/approve", STEWARD)
    def approve(self, approval: Id, *, reason: Reason | None = None) -> ledger.Approval:
        """Let someone else's waiting request run once, exactly as it was filed."""
        approvals = self._institution.ledger.approvals
        return approvals.approve(approval, actor=self._user.name, reason=reason)

    @operation("POST /approvals/{approval}/deny", STEWARD)
    def deny(self, approval: Id, *, reason: Reason) -> ledger.Approval:
        """Refuse a waiting request, or take back an unused approval."""
        approvals = self._institution.ledger.approvals
        return approvals.deny(approval, actor=self._user.name, reason=reason)

    # Auditors

    @operation("GET /audit/log", OVERSEERS)
    def audit_log(
        self,
        *,
        dataset: Name | None = None,
        actor: Name | None = None,
        project: Name | None = None,
        kind: ledger.Kind | None = None,
        since: date | None = None,
        until: date | None = None,
        before: Before = None,
        limit: Limit = 50,
    ) -> ledger.Page:
        """The ledger's newest entries."""
        who = {"dataset": dataset, "actor": actor, "project": project}
        return self._institution.audit.entries(
            **who, kind=kind, since=since, until=until, before=before, limit=limit
        )

    @operation("GET /audit/spend/{dataset}", OVERSEERS)
    def audit_spend(
        self, dataset: Name, *, by: Literal["day", "actor", "project", "dataset"] = "actor"
    ) -> list[ledger.Spend]:
        """Spend on a dataset's account, by actor, project, day or dataset."""
        return self._institution.audit.spend(dataset, by)

    @operation("GET /audit/checkpoint", OVERSEERS)
    def audit_checkpoint(self) -> ledger.Head:
        """A signed checkpoint of the newest entry, and the public key. Keep both elsewhere."""
        return self._institution.audit.head()

    @operation("POST /audit/verify", OVERSEERS)
    def audit_verify(
        self,
        *,
        public_key: Name | None = None,
        pins: Annotated[tuple[Name, ...], Field(max_length=1000)] = (),
    ) -> ledger.Verified:
        """Check the live chain and recompute every total, against any receipts or checkpoints."""
        return self._institution.audit.verify(public_key, pins)

    @operation("GET /audit/export", OVERSEERS)
    def audit_export(self) -> Iterator[str]:
        """Every entry as a line of JSON, then a signed checkpoint."""
        with gateway_errors():
            yield from self._institution.audit.export()
