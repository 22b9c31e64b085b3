"""The decision: whether a policy allows a request. It reads public values only."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from accountant.amounts import Budget, Price
from policies.rules import Policy
from policies.wording import listed, quoted


@dataclass(frozen=True)
class Proposal:
    """A request as a policy sees it."""

    analysis: str
    method: str | None
    covariates: Collection[str]
    filter_columns: Collection[str]
    price: Price
    purpose: str | None = None
    project: str | None = None


@dataclass(frozen=True)
class Breach:
    """A broken rule, and what would pass."""

    rule: str
    remedy: str


def breaches(policy: Policy, proposal: Proposal, budget: Budget, today: date) -> Iterator[Breach]:
    """Every rule that the proposal breaks by itself.

    The caps on total spend depend on other requests, so the ledger holds them as it charges.
    """
    if policy.expires and today > policy.expires:
        yield Breach("expires", f"it ended on {policy.expires}; a steward must renew it")
    for rule, asked, allowed in (
        ("analyses", [proposal.analysis], policy.analyses),
        ("methods", [proposal.method] if proposal.method else [], policy.methods),
        ("covariates", proposal.covariates, policy.covariates),
        ("filter_columns", proposal.filter_columns, policy.filter_columns),
    ):
        if allowed is not None and (barred := [name for name in asked if name not in allowed]):
            yield Breach(rule, f"it does not allow {listed(barred)}; it allows: {listed(allowed)}")
    if exceeds(proposal.price, policy.max_query_epsilon, budget):
        assert policy.max_query_epsilon is not None
        noise = proposal.price.noise
        most = budget.largest_epsilon(budget.amount(policy.max_query_epsilon), noise)
        yield Breach("max_query_epsilon", f"ask for epsilon {most:f} or less with {noise} noise")
    yield from budget_breaches(policy, budget)
    if policy.require_purpose and not (proposal.purpose or "").strip():
        yield Breach("require_purpose", "say why you ask, with `purpose`")
    if policy.require_project and not proposal.project:
        yield Breach("require_project", "name the project that pays, with `project`")


def budget_breaches(policy: Policy, budget: Budget) -> Iterator[Breach]:
    """The rules that every request on this budget would break."""
    if policy.max_dataset_delta is not None and budget.delta > policy.max_dataset_delta:
        yield Breach(
            "max_dataset_delta",
            f"the budget's delta {float(budget.delta):g} is above "
            f"{float(policy.max_dataset_delta):g}; a steward must choose a policy that allows it",
        )


def exceeds(price: Price, epsilon: Decimal | None, budget: Budget) -> bool:
    """Whether a price is above a cap or threshold, compared in the budget's currency."""
    return epsilon is not None and price.amount > budget.amount(epsilon)


def refusal(policy: Policy, broken: Collection[Breach]) -> str:
    return "\n".join(
        f"policy {quoted(policy.name)}, rule {breach.rule}: {breach.remedy}" for breach in broken
    )
