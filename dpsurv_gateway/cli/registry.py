"""The steward's first three commands: import an extract, draft a configuration, and check it."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dpsurv_gateway.cli.console import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    console,
    print_json,
    print_table,
    say,
)

if TYPE_CHECKING:
    from dpsurv_gateway.config import Config
    from dpsurv_gateway.registry.inspection import Inspection


def import_(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or Excel file.")],
    into: Annotated[Path, typer.Option(help="The SQLite registry.")] = Path("registry.db"),
    table: Annotated[str | None, typer.Option(help="By default, the file's name.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the table.")] = False,
    dates: Annotated[
        Literal["day-first", "month-first"] | None, typer.Option(help="How to read 01/02/2020.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The decimal mark.")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="A column to store as it is.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="One character, or 'tab'.")] = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.")] = "utf-8-sig",
    header_row: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="The line that names the columns.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Put an extract into a SQLite registry, all or nothing."""
    from shlex import join

    from rich.progress import MofNCompleteColumn, Progress

    from dpsurv_gateway.errors import InvalidConfiguration
    from dpsurv_gateway.registry.extracts import Extract
    from dpsurv_gateway.registry.importing import Conventions, import_extract
    from dpsurv_gateway.registry.spelling import suggested_name

    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InvalidConfiguration("--delimiter takes one character other than a quote, or 'tab'")
    terminal = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=terminal, disable=not terminal.is_terminal) as bar:
        task = bar.add_task("Reading", total=None)
        imported = import_extract(
            Extract(file, encoding, delimiter, header_row, sheet),
            into,
            table or suggested_name(file.stem),
            Conventions(decimal, dates, text or ()),
            replace=replace,
            progress=lambda done, total: bar.update(
                task, completed=done, total=total, description="Writing" if total else "Reading"
            ),
        )
    if as_json:
        print_json(asdict(imported))
        return
    print_table(
        imported.columns, f"Imported {imported.rows:,} rows into {imported.table} in {into}"
    )
    if skipped := imported.skipped_lines:
        lines = ", ".join(map(str, skipped[:10])) + (", ..." if skipped[10:] else "")
        say(f"Skipped as titles, units, notes, totals or repeated headers: lines {lines}")
    start = join(["dpsurv", "init", f"sqlite:///{into}", "--table", imported.table])
    say(f"Next: {'dpsurv check, then dpsurv refresh' if replace else start}")


def init(
    url: Annotated[
        str, typer.Argument(envvar="DPSURV_REGISTRY_URL", help="The database's SQLAlchemy URL.")
    ],
    table: Annotated[str, typer.Option(help="A table or view, as table or schema.table.")],
    name: Annotated[str | None, typer.Option(help="The dataset's name for analysts.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Draft a configuration from a table's column names and types. No row is read."""
    from dpsurv_gateway.errors import InvalidConfiguration
    from dpsurv_gateway.registry.address import Address, parse_table, parse_url
    from dpsurv_gateway.registry.draft import URL_VARIABLE, draft
    from dpsurv_gateway.registry.source import describe
    from dpsurv_gateway.registry.spelling import suggested_name

    if config.exists():
        raise InvalidConfiguration(f"{config} exists already; name a new file with --config")
    address = Address(parse_url(url, Path.cwd()), parse_table(table))
    columns = describe(address)
    name = name or suggested_name(address.table[-1])
    text = draft(address, columns, name, config.resolve().parent)
    with config.open("x", encoding="utf-8") as file:
        file.write(text)
    if as_json:
        print_json({"config": config, "dataset": name, "columns": [c._asdict() for c in columns]})
        return
    say(f"Drafted the dataset {name} in {config}. Fill in each '= ?', then run: dpsurv check")
    if address.secrets:
        say(f"The password was not written down: keep the URL in {URL_VARIABLE}.")


def check(
    dataset: Annotated[str | None, typer.Argument(help="By default, every dataset.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show what each cleaning rule does, and what looks wrong. Exact counts: do not share them."""
    from accountant.amounts import Budget
    from dpsurv_gateway.config import load_config
    from dpsurv_gateway.errors import InvalidConfiguration
    from dpsurv_gateway.registry.inspection import Finding, inspect
    from policies.decision import budget_breaches

    loaded = load_config(config)
    if not loaded.datasets:
        raise InvalidConfiguration(f"{config} declares no dataset")
    names = [dataset] if dataset else list(loaded.datasets)
    datasets = {name: loaded.dataset(name) for name in names}
    _log_check(loaded, names)
    inspections = {name: inspect(declared) for name, declared in datasets.items()}
    for name, declared in datasets.items():
        budget = Budget(declared.budget.epsilon, declared.budget.delta)
        for breach in budget_breaches(loaded.policy_of(name), budget):
            remedy = f"{breach.remedy}, or lower it before the first request fixes it"
            inspections[name].findings.insert(0, Finding("error", "budget", remedy))
    findings = [finding for found in inspections.values() for finding in found.findings]
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        print_json({"ok": not errors, "datasets": {n: asdict(i) for n, i in inspections.items()}})
    else:
        say("These counts are exact and not private. They are for the steward alone.", "yellow")
        for name, inspection in inspections.items():
            _show(name, inspection)
        verdict = "Not ready" if errors else "Ready"
        say(f"\n{verdict}. Errors: {errors}. Warnings: {len(findings) - errors}.", "bold")
    if errors:
        raise typer.Exit(1)


def _log_check(config: "Config", names: list[str]) -> None:
    """Before first use there is no ledger, and making one would fix a draft's budget for good."""
    if not config.anchor.exists():
        return
    from accountant.ledger import Ledger
    from dpsurv_gateway.institution import operator_name
    from dpsurv_gateway.operations import gateway_errors

    with (
        gateway_errors(),
        Ledger(config.ledger, anchor=config.anchor, key=config.signing_key) as ledger,
    ):
        for name in names:
            ledger.note("check of exact counts", actor=operator_name(None), dataset=name)


def _show(name: str, inspection: "Inspection") -> None:
    print_table(inspection.steps(), f"\n{name}: rows and people")
    print_table(inspection.columns, f"\n{name}: cells")
    for finding in inspection.findings:
        colour = "red" if finding.severity == "error" else "yellow"
        say(f"{finding.severity}: datasets.{name}.{finding.key}: {finding.message}", colour)
