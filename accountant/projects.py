"""Projects: allowances inside an account, which nobody else can spend while they run."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

from sqlalchemy import bindparam, select

from accountant.accounts import account_of, require_room
from accountant.amounts import ZERO, Number, exact_epsilon
from accountant.chain import Chain, Transaction
from accountant.encoding import checked_name
from accountant.errors import Invalid, NotFound, NotPermitted
from accountant.records import Account, Order, Project
from accountant.tables import projects
from accountant.users import user_of

_PROJECT = select(projects).where(projects.c.name == bindparam("name"))


class Projects:
    """`ledger.projects`"""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def add(
        self,
        name: str,
        *,
        dataset: str,
        members: Iterable[str],
        protocol: str,
        ends: date,
        epsilon: Number,
        actor: str,
    ) -> Project:
        """Allot what a request of `epsilon` would cost. Members must be users."""
        with self._chain.write() as tx:
            if _find(tx, checked_name(name, "a project's name")) is not None:
                raise Invalid(f"there is already a project {name!r}")
            if ends < tx.now.date():
                raise Invalid(f"the project's end date, {ends}, has passed")
            account = account_of(tx, dataset)
            project = Project(
                name=name,
                dataset=dataset,
                account=account.name,
                members=_members(tx, members),
                protocol=checked_name(protocol, "a protocol reference"),
                ends=ends,
                epsilon=exact_epsilon(epsilon),
                allowance=account.budget.amount(epsilon),
                # Not zero if a restore forgot the project and reconciling recovered its spend.
                spent=account.spent_by_project().get(name, ZERO),
            )
            require_room(tx, account, project.remaining, ZERO, "an allowance")
            tx.execute(projects.insert(), project.model_dump(exclude={"spent"}))
            return _logged(tx, actor, "added", project)

    def change(
        self,
        name: str,
        *,
        dataset: str | None = None,
        members: Iterable[str] | None = None,
        protocol: str | None = None,
        ends: date | None = None,
        epsilon: Number | None = None,
        actor: str,
    ) -> Project:
        """Replace what is given. A date in the past ends the project and frees what it has left."""
        with self._chain.write() as tx:
            before = _project_of(tx, name)
            account = tx.accounts[before.account]
            change: dict[str, object] = {"ends": ends or before.ends}
            if dataset is not None:
                if account_of(tx, dataset).name != account.name:
                    raise Invalid("a project can move only to a dataset of the same account")
                change["dataset"] = dataset
            if members is not None:
                change["members"] = _members(tx, members)
            if protocol is not None:
                change["protocol"] = checked_name(protocol, "a protocol reference")
            if epsilon is not None:
                change["epsilon"] = exact_epsilon(epsilon)
                change["allowance"] = account.budget.amount(epsilon)
            project = before.model_copy(update=change)
            require_room(tx, account, _held(tx, project), _held(tx, before), "an allowance")
            row = project.model_dump(exclude={"spent"})
            tx.execute(projects.update().where(projects.c.name == name), row)
            return _logged(tx, actor, "changed", project)

    def get(self, name: str) -> Project:
        with self._chain.read() as tx:
            return _project_of(tx, name)

    def all(self, *, member: str | None = None, dataset: str | None = None) -> list[Project]:
        """Projects by name, including those that have ended."""
        with self._chain.read() as tx:
            return [
                project
                for project in all_projects(tx)
                if member in (None, *project.members) and dataset in (None, project.dataset)
            ]


def all_projects(tx: Transaction) -> list[Project]:
    return [_record(tx, row) for row in tx.execute(select(projects).order_by("name")).all()]


def paying_project(tx: Transaction, order: Order, account: Account) -> Project | None:
    """The project that the order names, if its actor may use it here and now."""
    if order.project is None:
        return None
    project = _find(tx, order.project)
    # One message for both, so that an outsider cannot learn which projects exist.
    if project is None or order.actor not in project.members:
        raise NotPermitted(f"{order.actor!r} is in no project {order.project!r}", "project")
    if (project.dataset, project.account) != (order.dataset, account.name):
        raise NotPermitted(
            f"project {project.name!r} is for dataset {project.dataset!r}"
            f" on account {project.account!r}",
            "project",
        )
    if project.ends < tx.now.date():
        raise NotPermitted(
            f"project {project.name!r} ended on {project.ends}; a steward can extend it", "project"
        )
    return project


def _find(tx: Transaction, name: str) -> Project | None:
    row = tx.execute(_PROJECT, {"name": name}).first()
    return None if row is None else _record(tx, row)


def _record(tx: Transaction, row: Any) -> Project:
    spent = tx.accounts[row.account].spent_by_project().get(row.name, ZERO)
    return Project(**row._asdict(), spent=spent)


def _project_of(tx: Transaction, name: str) -> Project:
    project = _find(tx, name)
    if project is None:
        raise NotFound(f"there is no project {name!r}")
    return project


def _held(tx: Transaction, project: Project) -> Decimal:
    return project.remaining if project.ends >= tx.now.date() else ZERO


def _members(tx: Transaction, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(user_of(tx, name).name for name in sorted(set(names)))


def _logged(tx: Transaction, actor: str, act: str, project: Project) -> Project:
    where = project.model_dump(include={"dataset", "account"})
    tx.append("project", actor, {"act": act, "project": project}, project=project.name, **where)
    return project
