"""`dpsurv audit report`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from dpsurv_gateway import audit_report
from dpsurv_gateway.cli.console import JsonOption, print_json, say
from dpsurv_gateway.cli.target import with_gateway
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.gateway import Gateway


@with_gateway
def report(
    gateway: Gateway,
    file: Annotated[
        Path | None, typer.Argument(help="A new file. By default, audit-report-TIME.html.")
    ] = None,
    public_key: Annotated[str | None, typer.Option(help="Your own copy of the key.")] = None,
    pin: Annotated[
        list[str] | None,
        typer.Option(help="A receipt or checkpoint that the ledger must hold. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Verify the ledger, and write one self-contained page for an ethics board.

    If verification fails, the page is still written and says so, and the exit code is 1.
    """
    file = file or Path(f"audit-report-{datetime.now(UTC):%Y-%m-%d-%H%M%S}.html")
    # An earlier report is evidence, so it is never written over.
    if file.exists():
        raise InvalidRequest(f"{file} exists; name a new file")
    findings = audit_report.examine(gateway, public_key, pin or ())
    html = audit_report.as_html(findings)
    with file.open("x", encoding="utf-8") as stream:
        stream.write(html)
    if as_json:
        print_json({"file": file, **vars(findings)})
    elif findings.failure:
        say(f"Wrote {file}. Verification FAILED: {findings.failure}", "bold red", stderr=True)
    else:
        say(f"Wrote {file}. Its {findings.entries:,} entries are whole and every total agrees.")
    if findings.failure:
        raise typer.Exit(1)
