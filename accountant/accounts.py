"""Accounts, and the datasets that draw on them."""

from collections.abc import Mapping
from decimal import Decimal, localcontext

from sqlalchemy import bindparam, select

from accountant.amounts import EXACT, ZERO, Budget, Number, plain
from accountant.chain import Chain, Transaction
from accountant.encoding import checked_name, checked_reason
from accountant.errors import Invalid, NotFound
from accountant.records import Account, Balance, Dataset, Kind, PolicyVersion
from accountant.tables import datasets, projects

_DATASET = select(*(datasets.c[field] for field in Dataset.model_fields)).where(
    datasets.c.name == bindparam("name")
)
_ALLOWANCES = select(projects.c.name, projects.c.allowance).where(
    projects.c.account == bindparam("account"), projects.c.ends >= bindparam("today")
)


class Accounts:
    """`ledger.accounts`. An account is always reached through the name of one of its datasets."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def open(
        self, dataset: str, *, source: str, budget: Budget, account: str | None = None, actor: str
    ) -> Balance:
        """Declare a dataset as the configuration states it. Call this on every start.

        `source` is its normalised URL and table, without a password. A known source keeps its
        account under any name, and so does a known name with a new source. `account` names a shared
        one. A budget that was edited to below the ledger's lowers it; a higher one changes nothing,
        so use the budget that is returned.
        """
        checked_name(dataset, "a dataset's name")
        with self._chain.write() as tx:
            known = tx.execute(select(datasets).where(datasets.c.name == dataset)).first()
            name = _account_name(tx, source, account, known.account if known else dataset)
            held = _admit(tx, name, source, budget, dataset, actor)
            stated = {"account": name, "configured_epsilon": budget.epsilon}
            # A figure that was stated before a steward raised the budget is stale, not an edit.
            stale = known is None and tx.execute(select(datasets).filter_by(**stated)).first()
            if known is None:
                first = {"name": dataset, "data_version": 1, "snapshot": 0}
                tx.execute(datasets.insert(), {**first, **stated})
            elif (known.account, known.configured_epsilon) != (name, budget.epsilon):
                _update(tx, dataset, **stated)
            else:
                return balance_of(tx, held)
            tx.append("dataset", actor, {"budget": budget}, dataset=dataset, account=name)
            if budget.epsilon < held.epsilon and not stale:
                reason = "the configuration states a lower budget"
                held = _amend(tx, "budget", held, dataset, actor, reason, epsilon=budget.epsilon)
            return balance_of(tx, held)

    def balance(self, dataset: str) -> Balance:
        with self._chain.read() as tx:
            return balance_of(tx, account_of(tx, dataset))

    def balances(self) -> list[Balance]:
        """Every account, including those that the configuration no longer names."""
        with self._chain.read() as tx:
            return [balance_of(tx, account) for _, account in sorted(tx.accounts.items())]

    def set_budget(self, dataset: str, epsilon: Number, *, actor: str, reason: str) -> Balance:
        """Raise or lower the budget. Lowered to what is spent or less, it stops all spending."""
        with self._chain.write() as tx:
            held = account_of(tx, dataset)
            exact = Budget(epsilon, held.delta).epsilon
            return balance_of(tx, _amend(tx, "budget", held, dataset, actor, reason, epsilon=exact))

    def set_reserve(self, dataset: str, epsilon: Number, *, actor: str, reason: str) -> Balance:
        """Hold back what a request of this epsilon would cost. Nobody can spend it; 0 frees it."""
        with self._chain.write() as tx:
            held = account_of(tx, dataset)
            reserve = held.budget.amount(epsilon)
            require_room(tx, held, reserve, held.reserve, "a reserve")
            held = _amend(tx, "reserve", held, dataset, actor, reason, reserve=reserve)
            return balance_of(tx, held)

    def dataset(self, dataset: str) -> Dataset:
        """The dataset's account and data version, as every process sees them."""
        with self._chain.read() as tx:
            return dataset_of(tx, dataset)

    def record_load(self, dataset: str, *, actor: str, refresh: bool = False) -> Dataset:
        """Log a load that succeeded, and number its snapshot. A refresh starts a data version."""
        with self._chain.write() as tx:
            before = dataset_of(tx, dataset)
            after = {"data_version": before.data_version + refresh, "snapshot": before.snapshot + 1}
            _update(tx, dataset, **after)
            kind: Kind = "refresh" if refresh else "load"
            tx.append(kind, actor, after, dataset=dataset, account=before.account)
            return before.model_copy(update=after)

    def record_policy(
        self, dataset: str, policy: PolicyVersion, rules: Mapping[str, object], *, actor: str
    ) -> bool:
        """Log the policy in force if it is not the one last seen, and say whether it was logged."""
        seen = policy.model_dump_json()
        with self._chain.write() as tx:
            account = dataset_of(tx, dataset).account
            last = select(datasets.c.policy_digest).where(datasets.c.name == dataset)
            if tx.execute(last).scalar() == seen:
                return False
            _update(tx, dataset, policy_digest=seen)
            detail = {"policy": policy, "rules": rules}
            tx.append("policy", actor, detail, dataset=dataset, account=account)
            return True


def dataset_of(tx: Transaction, name: str) -> Dataset:
    row = tx.execute(_DATASET, {"name": name}).first()
    if row is None:
        raise NotFound(f"the ledger has no dataset {name!r}")
    return Dataset(**row._asdict())


def account_of(tx: Transaction, dataset: str) -> Account:
    return tx.accounts[dataset_of(tx, dataset).account]


def allotted(tx: Transaction, account: Account) -> Decimal:
    """The unspent allowances of the account's projects. One that has ended gives its back."""
    rows = tx.execute(_ALLOWANCES, {"account": account.name, "today": tx.now.date()})
    spent = account.spent_by_project()
    with localcontext(EXACT):
        return plain(sum((left(row.allowance, spent.get(row.name, ZERO)) for row in rows), ZERO))


def left(whole: Decimal, *taken: Decimal) -> Decimal:
    with localcontext(EXACT):
        return plain(max(whole - sum(taken), ZERO))


def balance_of(tx: Transaction, account: Account) -> Balance:
    budget, promised = account.budget, allotted(tx, account)
    names = select(datasets.c.name).where(datasets.c.account == account.name)
    return Balance(
        account=account.name,
        datasets=tuple(sorted(tx.execute(names).scalars())),
        budget=budget,
        currency=budget.currency,
        total=budget.total,
        spent=account.spent,
        remaining=left(budget.total, account.spent),
        reserve=account.reserve,
        allotted=promised,
        available=left(budget.total, account.spent, account.reserve, promised),
        share_used=budget.share(account.spent),
    )


def require_room(
    tx: Transaction, account: Account, wanted: Decimal, held: Decimal, what: str
) -> None:
    """Refuse to set aside `wanted`, in place of `held`, unless the increase is free."""
    budget = account.budget
    free = left(budget.total, account.spent, account.reserve, allotted(tx, account))
    if left(wanted, held) > free:
        raise Invalid(
            f"{what} of that size does not fit: it needs {budget.share(left(wanted, held)):.2%}"
            f" more of the budget, and {budget.share(free):.2%} is not yet spent, reserved or"
            " allotted to a project"
        )


def _account_name(tx: Transaction, source: str, named: str | None, default: str) -> str:
    owner = next((held.name for held in tx.accounts.values() if source in held.sources), None)
    if owner is not None and named not in (None, owner):
        raise Invalid(
            f"this table already draws on account {owner!r}, and one table cannot be in two"
            f" accounts; name {owner!r} as the account in place of {named!r}"
        )
    return owner or checked_name(named or default, "an account's name")


def _admit(
    tx: Transaction, name: str, source: str, budget: Budget, dataset: str, actor: str
) -> Account:
    """The account `name`, created if need be, with `source` among its tables."""
    held = tx.accounts.get(name) or Account(name=name, epsilon=budget.epsilon, delta=budget.delta)
    if held.delta != budget.delta:
        fixed = f"delta = {held.delta:g}" if held.delta else "no delta"
        raise Invalid(
            f"dataset {dataset!r} draws on account {name!r}, whose kind and delta were fixed when"
            f" it was created; state its budget with {fixed}"
        )
    if source not in held.sources:
        held = held.model_copy(update={"sources": (*held.sources, source)})
        tx.save(held)
        tx.append("account", actor, held.terms(), dataset=dataset, account=name)
    return held


def _amend(
    tx: Transaction,
    kind: Kind,
    account: Account,
    dataset: str,
    actor: str,
    reason: str,
    **change: Decimal,
) -> Account:
    amended = account.model_copy(update=change)
    before = account.model_dump(mode="json", include=set(change))
    detail = {**amended.terms(), "before": before, "reason": checked_reason(reason)}
    tx.save(amended)
    tx.append(kind, actor, detail, dataset=dataset, account=account.name)
    return amended


def _update(tx: Transaction, dataset: str, **values: object) -> None:
    tx.execute(datasets.update().where(datasets.c.name == dataset).values(values))
