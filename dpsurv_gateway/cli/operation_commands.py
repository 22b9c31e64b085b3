"""Commands made from the gateway's operations."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from accountant.records import Page, Spend
from dpsurv_gateway.cli.console import JsonOption, console, print_json, print_table, say
from dpsurv_gateway.cli.options import fields, given, keyword, option, with_parameters
from dpsurv_gateway.cli.target import with_gateway
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.operations import OPERATIONS
from dpsurv_gateway.printed import Printed
from dpsurv_gateway.records import StoredRelease
from dpsurv_gateway.trail import entry_row, request_in_words

AnyDataset = Annotated[str | None, typer.Argument(help="One dataset. By default, all of them.")]


def command(name: str) -> Callable[..., None]:
    """An operation's positional parameters become arguments, and the rest options."""
    operation = OPERATIONS[name]

    def perform(gateway: Gateway, as_json: bool, **options: Any) -> None:
        show(gateway.perform(operation, given(operation.arguments, options)), as_json)

    perform.__doc__ = operation.function.__doc__
    declared = fields(operation.arguments)
    parameters = [
        option(p.name, declared[p.name]) if p.kind is p.KEYWORD_ONLY else keyword(p.name, str)
        for p in operation.parameters
    ]
    ends = keyword("gateway", Gateway), keyword("as_json", JsonOption, False)
    return with_gateway(with_parameters(perform, [ends[0], *parameters, ends[1]]))


def _per_dataset(name: str) -> Callable[..., None]:
    def perform(gateway: Gateway, dataset: AnyDataset = None, as_json: JsonOption = False) -> None:
        ask = getattr(gateway, name)
        show(ask(dataset) if dataset else [ask(info.name) for info in gateway.datasets()], as_json)

    perform.__doc__ = OPERATIONS[name].function.__doc__
    return with_gateway(perform)


budget, policy = _per_dataset("budget"), _per_dataset("policy")


def show(answer: Any, as_json: bool) -> None:
    match answer:
        case _ if as_json:
            print_json(answer)
        case Page():
            print_table(map(entry_row, reversed(answer.entries)))
            if answer.older:
                say(f"For older entries, add --before {answer.older}", "dim")
        case []:
            say("There are none.")
        case [StoredRelease(), *_]:
            print_table(_row(release, "answer", "receipt", "policy") for release in answer)
        case [Spend(), *_]:
            print_table(_spend_row(spend) for spend in answer)
            say("Amounts are in rho on a budget with a delta, and otherwise in epsilon.", "dim")
        case Printed() | [Printed(), *_]:
            for position, record in enumerate(answer if isinstance(answer, list) else [answer]):
                console().print(*[""] * bool(position), record, overflow="fold")
        case list():
            print_table(map(_row, answer))
        case _:
            for name, value in answer.model_dump(mode="json", exclude_none=True).items():
                say(f"{name}: {', '.join(value) if isinstance(value, list) else value}")


def _spend_row(spend: Spend) -> dict[str, object]:
    return dict(spend) | {"group": spend.group or "(none)", "amount": float(spend.amount)}


def _row(record: BaseModel, *left_out: str) -> dict[str, object]:
    row = record.model_dump(exclude=set(left_out))
    return row | ({"request": request_in_words(row["request"])} if "request" in row else {})
