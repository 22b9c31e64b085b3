"""Accepting a ledger that was restored or lost, without handing back what its anchor saw spent."""

from contextlib import closing
from decimal import Decimal
from pathlib import Path

from accountant.accounts import left
from accountant.amounts import ZERO
from accountant.approvals import void_unused
from accountant.chain import Chain, Transaction
from accountant.encoding import checked_reason
from accountant.errors import Invalid
from accountant.records import Account, Reconciled
from accountant.signing import SigningKey
from accountant.users import revoke_tokens


def reconcile(
    url: str,
    *,
    anchor: Path,
    key: Path,
    actor: str,
    reason: str,
    keep_tokens: bool = False,
    new_key: bool = False,
) -> Reconciled:
    """Let the gateway run again on the ledger at `url`, which is created if it is missing.

    Each account is charged whatever the anchor saw spent and the ledger has forgotten, and gets the
    lower of the two budgets. A backup may revive revoked tokens and used approvals, so all tokens
    are revoked (unless `keep_tokens`) and unused approvals voided. Each replica that has stopped is
    reconciled with its own anchor, in any order; no spend is counted twice.

    `new_key` makes the key at `key`, created if it is missing, the ledger's signing key.
    """
    reason = checked_reason(reason)
    chain = Chain(url, anchor, key)
    with closing(chain.database), chain.anchor_file.locked():
        known = chain.anchor_file.read()
        if known is None and not new_key:
            raise Invalid(f"there is no anchor {anchor.name} to reconcile the ledger with")
        chain.database.prepare(create=known is not None)
        with chain.database.writing() as connection:
            tx = Transaction(connection, known, chain.clock())
            problem = tx.mismatch()
            if tx.head.seq == 0:
                problem = "the ledger was missing"
                chain.begin(tx)
            rekeyed = new_key and _adopt_key(tx, SigningKey.ensure(chain.key_path), actor, reason)
            if problem is not None:
                outcome = _restore(tx, problem, actor, reason, keep_tokens)
            elif rekeyed:
                outcome = Reconciled(problem="the signing key was replaced")
            else:
                raise Invalid("the ledger agrees with its anchor, so there is nothing to reconcile")
            reached = tx.as_anchor()
        chain.anchor_file.replace(reached)
    return outcome


def _adopt_key(tx: Transaction, key: SigningKey, actor: str, reason: str) -> bool:
    if key.public == tx.public_key():
        return False
    # The new key vouches for the history it takes over, and so for the keys named there.
    taken_over = key.pin("checkpoint", *tx.head)
    tx.append("key", actor, {"public_key": key.public, "checkpoint": taken_over, "reason": reason})
    return True


def _restore(
    tx: Transaction, problem: str, actor: str, reason: str, keep_tokens: bool
) -> Reconciled:
    seen = tx.anchor.model_dump(include={"id", "seq", "hash"}) if tx.anchor else None
    tx.append("reconciled", actor, {"problem": problem, "reason": reason, "anchor": seen})
    recovered: dict[str, Decimal] = {}
    for known in tx.anchor.accounts if tx.anchor else ():
        for held in _heirs(tx, known):
            merged = _merged(held, known)
            if merged != tx.accounts.get(held.name):
                recovered[held.name] = cost = left(merged.spent, held.spent)
                tx.save(merged)
                totals = {"spent": merged.spent, "projects": merged.spent_by_project()}
                detail = {**merged.terms(), **totals}
                tx.append("recovered", actor, detail, account=held.name, cost=cost)
    return Reconciled(
        problem=problem,
        recovered=recovered,
        tokens_revoked=0 if keep_tokens else revoke_tokens(tx, actor),
        approvals_voided=void_unused(tx, actor, "the ledger was reconciled"),
    )


def _heirs(tx: Transaction, known: Account) -> list[Account]:
    """The accounts that now hold the people of one that the anchor knew, under whatever name."""
    heirs = [
        held
        for held in tx.accounts.values()
        if held.name == known.name or set(held.sources) & set(known.sources)
    ]
    taken = {source for held in tx.accounts.values() for source in held.sources}
    unclaimed = tuple(source for source in known.sources if source not in taken)
    first = heirs[0] if heirs else known.model_copy(update={"sources": (), "tally": {}})
    return [first.model_copy(update={"sources": first.sources + unclaimed}), *heirs[1:]]


def _merged(held: Account, known: Account) -> Account:
    if held.delta != known.delta:
        # Spend in another currency cannot be carried over, so all of the budget counts as spent.
        return held.charged(left(held.budget.total, held.spent), "forfeit") if known.spent else held
    parts = {**held.tally, **known.tally}
    return held.model_copy(
        update={
            "epsilon": min(held.epsilon, known.epsilon),
            "reserve": max(held.reserve, known.reserve),
            "tally": {
                part: max(spent, held.tally.get(part, ZERO)) for part, spent in parts.items()
            },
        }
    )
