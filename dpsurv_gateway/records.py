"""What a gateway answers with, other than an analysis's result."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from accountant import records as ledger
from accountant.amounts import Budget
from dpsurv_gateway import analyses
from dpsurv_gateway.display import Report, Rows
from dpsurv_gateway.operations import gateway_errors
from dpsurv_gateway.printed import Printed
from dpsurv_gateway.privacy import NoiseKind
from dpsurv_gateway.results import Result
from dpsurv_gateway.schema import Category, Public, Schema
from policies import Policy


class DatasetInfo(Printed):
    """All that is public about a dataset. `delta` is None on a pure budget."""

    name: str
    public_schema: Schema
    delta: float | None
    policy: str

    def _report(self) -> Report:
        schema = self.public_schema
        columns = [
            {"column": name, "values": column.levels}
            if isinstance(column, Category)
            else {"column": name, "values": "{:g} to {:g}".format(*column.bounds)}
            for name, column in schema.columns.items()
        ]
        facts = [
            f"At most {schema.max_people:,} people, followed for {schema.horizon:g} {schema.unit}"
        ]
        facts += ["delayed entry"] * schema.delayed_entry
        facts += ["competing risks"] * schema.competing_risks
        finding = "; ".join([*facts, f"policy {self.policy}."])
        return Report("", self.name, finding, {"": columns}, (), ())


class Amount(Public):
    """Part of a budget. `exact` is in the budget's currency: rho if there is a delta, else epsilon.

    Under a delta, `epsilon` is for display, and such epsilons do not add up.
    """

    epsilon: float
    delta: float | None
    exact: ledger.Amount
    share: float

    @classmethod
    def of(cls, amount: Decimal, budget: Budget) -> Self:
        return cls(
            epsilon=budget.epsilon_of(amount),
            delta=float(budget.delta) or None,
            exact=amount,
            share=budget.share(amount),
        )

    def __float__(self) -> float:
        return self.epsilon


class Balance(Printed):
    """A dataset's budget. `available` is what is left outside the reserve and the projects."""

    dataset: str
    account: str
    currency: str
    total: Amount
    spent: Amount
    remaining: Amount
    reserve: Amount
    allotted: Amount
    available: Amount
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, dataset: str, held: ledger.Balance, configured: Budget, policy: Policy) -> Self:
        notes = [f"It is shared by {', '.join(held.datasets)}."] if len(held.datasets) > 1 else []
        if configured.epsilon > held.budget.epsilon:
            notes.append(
                f"The configuration states epsilon {configured.epsilon:f}, but the ledger's budget "
                "holds until a steward raises it with `dpsurv set-budget`."
            )
        if (cap := policy.max_dataset_epsilon) is not None and cap < held.budget.epsilon:
            notes.append(f"The policy stops spending at epsilon {cap:f}, before this budget does.")
        parts = ("total", "spent", "remaining", "reserve", "allotted", "available")
        amounts = {part: Amount.of(getattr(held, part), held.budget) for part in parts}
        return cls(
            dataset=dataset,
            account=held.account,
            currency=held.currency,
            notes=tuple(notes),
            **amounts,
        )

    def fits(self, epsilon: float = 1, noise: NoiseKind | None = None) -> int:
        """How many more requests of this epsilon the available part pays for."""
        with gateway_errors():
            return Budget(1, self.total.delta).fits(self.available.exact, epsilon, noise)

    def _report(self) -> Report:
        delta = self.total.delta
        set_aside = ("reserve", "allotted", "available") if self.available != self.remaining else ()
        parts = {name: getattr(self, name) for name in ("total", "spent", "remaining", *set_aside)}
        rows: Rows = [
            {"": name, "epsilon": Decimal(f"{part.epsilon:.6g}")}
            | ({"rho": float(part.exact)} if delta else {})
            | {"share": f"{part.share:.1%}"}
            for name, part in parts.items()
        ]
        finding = (
            f"{self.spent.share:.1%} is used. There is room for {self.fits(1):,} more at "
            f"epsilon 1, or {self.fits(0.1):,} at epsilon 0.1."
        )
        footer = [f"At delta {delta:g}. Rho adds up; the epsilons do not."] if delta else []
        return Report("", f"Budget of {self.dataset}", finding, {"": rows}, self.notes, footer)


class PolicyInForce(Printed):
    dataset: str
    rules: Policy

    def _report(self) -> Report:
        rows = [{"rule": key, "meaning": words} for key, words in self.rules.in_words().items()]
        title = f"Policy of {self.dataset}: {self.rules.label}"
        return Report("", title, self.rules.description, {"": rows}, (), ())


def presented(release: ledger.Release, policy: Policy | None) -> Result:
    """A stored release as its result: stamped, and with the cells hidden that `policy` hides."""
    stamp = {"dataset", "receipt", "released_at", "data_version", "replay"}
    result = _result(release.request, release.result | release.model_dump(include=stamp))
    smallest = policy.hide_counts_below if policy else None
    return result if smallest is None else result.hiding_below(smallest)


def _result(request: dict[str, Any], answer: dict[str, Any]) -> Result:
    model: type[Result] = analyses.load(request["analysis"]).result
    return model.model_validate(answer)


class StoredRelease(Printed):
    """A release with the request that it answered. `answer` is `result` as JSON."""

    id: int
    dataset: str
    actor: str
    project: str | None
    request: dict[str, Any]
    policy: ledger.PolicyVersion | None
    released_at: datetime
    receipt: str
    answer: dict[str, Any]

    @property
    def result(self) -> Result:
        return _result(self.request, self.answer)

    def _report(self) -> Report:
        return self.result._report()


class IssuedToken(Printed):
    """A new token. Only its hash is kept, so `secret` can never be shown again."""

    secret: str
    token: ledger.Token

    def _report(self) -> Report:
        ends = f"{self.token.expires_at:%Y-%m-%d}"
        footer = [f"Its id is {self.token.id}, and it expires on {ends}. It is shown only once."]
        return Report("", f"Token for {self.token.user}", self.secret, {}, (), footer)


class LoadState(Public):
    """For stewards: which data this process serves, and why a newer load failed."""

    dataset: str
    data_version: int
    serving_version: int | None
    problem: str | None
