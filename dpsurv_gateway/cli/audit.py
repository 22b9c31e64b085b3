"""The audit commands that work with files: export, verify and reconcile."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dpsurv_gateway.cli.console import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    print_json,
    print_table,
    say,
)
from dpsurv_gateway.cli.target import (
    ActingAsOption,
    ServerOption,
    Target,
    TokenOption,
    with_gateway,
)
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.operations import gateway_errors


@with_gateway
def export(
    gateway: Gateway,
    file: Annotated[Path | None, typer.Argument(help="A new file. By default, print.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write every entry as a line of JSON, then a signed checkpoint."""
    if file is None:
        sys.stdout.writelines(gateway.audit_export())
        return
    key = gateway.audit_checkpoint().public_key
    # An earlier export is evidence, so it is never written over.
    with file.open("x", encoding="utf-8", newline="") as stream:
        stream.writelines(gateway.audit_export())
    show_key = f"Wrote {file}. The ledger's public key is {key}"
    print_json({"file": file, "public_key": key}) if as_json else say(show_key)


def verify(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="An export. By default, the ledger.")] = None,
    public_key: Annotated[str | None, typer.Option(help="Your own copy of the key.")] = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(help="A receipt or checkpoint that it must hold. Repeatable."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every entry and recompute every total. An export needs only the public key."""
    if file is None:
        with Target(config, server, token).as_typed(context).gateway() as gateway:
            verified = gateway.audit_verify(public_key=public_key, pins=tuple(pin or ()))
    elif public_key is None:
        raise InvalidRequest("give --public-key; `dpsurv audit checkpoint` prints it")
    else:
        from accountant.verification import verify_export

        with gateway_errors(), file.open("rb") as lines:
            verified = verify_export(lines, public_key, pin or ())
    if as_json:
        print_json(verified)
        return
    say(f"Verified: {verified.entries:,} entries are whole and every total agrees.", "bold green")
    print_table(
        {"account": t.account, "budget": str(t.budget), "used": f"{t.budget.share(t.spent):.1%}"}
        for t in verified.accounts
    )
    if verified.unfinished:
        say(f"{verified.unfinished} charged requests are still running, or were lost.")
    if verified.counts.get("reconciled"):
        say("It was once restored or replaced: see `dpsurv audit log --kind reconciled`.", "yellow")
    if file and not verified.pins:
        say("To rule out a restored backup, pass a recent receipt or checkpoint as --pin.", "dim")


def reconcile(
    reason: Annotated[str, typer.Option(help="What happened, for the ledger.")],
    keep_tokens: Annotated[bool, typer.Option(help="Revoke no tokens.")] = False,
    new_key: Annotated[bool, typer.Option(help="Replace a lost signing key.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    acting_as: ActingAsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let the gateway run again after its ledger was restored or lost. No budget is handed back."""
    from accountant import reconciling
    from dpsurv_gateway.config import load_config
    from dpsurv_gateway.institution import operator_name

    loaded = load_config(config)
    with gateway_errors():
        outcome = reconciling.reconcile(
            loaded.ledger,
            anchor=loaded.anchor,
            key=loaded.signing_key,
            actor=operator_name(acting_as),
            reason=reason,
            keep_tokens=keep_tokens,
            new_key=new_key,
        )
    if as_json:
        print_json(outcome)
        return
    say(f"Reconciled: {outcome.problem}.", "bold")
    for account, amount in outcome.recovered.items():
        say(f"Account {account} is charged {amount:.6g} of epsilon (rho, if it has a delta).")
    say(f"Tokens revoked: {outcome.tokens_revoked}. Approvals voided: {outcome.approvals_voided}.")
