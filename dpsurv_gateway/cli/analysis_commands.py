"""Commands made from each analysis's request model: to run it, plan it, or practise it."""

from collections.abc import Callable, Iterable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from dpsurv_gateway import analyses
from dpsurv_gateway.cli.console import JsonOption, print_json, print_record, print_table, say
from dpsurv_gateway.cli.options import fields, given, keyword, option, pairs, shape, with_parameters
from dpsurv_gateway.cli.target import with_gateway
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.requests import Request
from dpsurv_gateway.results import Result

DatasetArgument = Annotated[str, typer.Argument(help="The dataset's name.")]
Words = Annotated[list[str] | None, typer.Argument(metavar="[COLUMN]...", help="As in Python.")]
People = Annotated[int | None, typer.Option(help="Assumed size of the cohort.")]
EventRate = Annotated[float | None, typer.Option(help="Assumed share with an event.")]
HazardRatios = Annotated[
    list[str] | None, typer.Option(metavar="TERM=RATIO", help="An assumed effect. Repeatable.")
]
Csv = Annotated[Path | None, typer.Option(help="Save the main table as CSV.", dir_okay=False)]
Plot = Annotated[Path | None, typer.Option(help="Save the figure (.png, .pdf or .svg).")]
At = Annotated[list[float] | None, typer.Option(help="Print a curve at this time. Repeatable.")]
Tau = Annotated[float | None, typer.Option(help="Print restricted mean survival up to this time.")]
Methods = Annotated[bool, typer.Option("--methods", help="Print the methods sentence too.")]

_FIGURE_FORMATS = (".png", ".pdf", ".svg")
# An output option is offered where the result has the method that it calls.
_NEEDS = {"plot": "plot", "at": "at", "tau": "restricted_mean"}


def run(name: str) -> Callable[..., None]:
    def command(gateway: Gateway, dataset: DatasetArgument, **options: Any) -> None:
        _answer(gateway.dataset(dataset), name, options)

    return _with_request_options(command, name, _output_parameters(name))


def practice(name: str) -> Callable[..., None]:
    def command(
        gateway: Gateway,
        dataset: DatasetArgument,
        people: People = None,
        event_rate: EventRate = None,
        hazard_ratio: HazardRatios = None,
        **options: Any,
    ) -> None:
        assume = _assumptions(people, event_rate, hazard_ratio)
        _answer(gateway.dataset(dataset).practice(**assume), name, options)

    return _with_request_options(command, name, _output_parameters(name))


def plan(name: str) -> Callable[..., None]:
    def command(
        gateway: Gateway,
        dataset: DatasetArgument,
        people: People = None,
        event_rate: EventRate = None,
        hazard_ratio: HazardRatios = None,
        power: Annotated[float | None, typer.Option(help="Find the epsilon for this.")] = None,
        as_json: JsonOption = False,
        **options: Any,
    ) -> None:
        assume = _assumptions(people, event_rate, hazard_ratio) or None
        planner = gateway.dataset(dataset).plan
        made = planner(name, assume=assume, power=power, **_arguments(name, options))
        print_record(made, as_json)

    return _with_request_options(command, name, [])


@with_gateway
def plan_batch(
    gateway: Gateway,
    dataset: DatasetArgument,
    file: Annotated[Path, typer.Argument(help="TOML: an array of tables named request.")],
    as_json: JsonOption = False,
) -> None:
    """Price several requests together. Each table holds `analysis` and its arguments."""
    from policies.documents import PolicyError, read_toml

    try:
        document = read_toml(file)
    except PolicyError as error:
        raise InvalidRequest(str(error)) from None
    requests = document.pop("request", None)
    if document or not isinstance(requests, list) or not all(type(r) is dict for r in requests):
        raise InvalidRequest(f"{file} must hold [[request]] tables and nothing else")
    made = gateway.dataset(dataset).plan([(r.pop("analysis", ""), r) for r in requests])
    print_record(made, as_json)


def _output(
    as_json: JsonOption = False,
    csv: Csv = None,
    plot: Plot = None,
    at: At = None,
    tau: Tau = None,
    methods: Methods = False,
) -> Callable[[Any], None]:
    """Check the output options, before anything is charged, and return what carries them out."""
    for path in csv, plot:
        if path and not path.parent.is_dir():
            raise InvalidRequest(f"there is no folder {path.parent} to save {path.name} in")
    if plot and plot.suffix.lower() not in _FIGURE_FORMATS:
        raise InvalidRequest(f"--plot takes a file that ends in {', '.join(_FIGURE_FORMATS)}")

    def show(result: Any) -> None:
        extras = {"at": result.at(at)} if at else {}
        if tau is not None:
            extras["restricted_mean"] = result.restricted_mean(tau)
            if len(extras["restricted_mean"]) > 1:
                extras["restricted_mean_difference"] = result.restricted_mean_difference(tau)
        tables = {name: table.to_dicts() for name, table in extras.items()}
        sentence = {"methods": result.methods()} if methods else {}
        if as_json:
            print_json(result.model_dump(mode="json") | tables | sentence)
        else:
            print_record(result, as_json=False)
            for name, rows in tables.items():
                print_table(rows, "\n" + name.replace("_", " ").capitalize())
            if methods:
                say("\n" + sentence["methods"])
        if csv:
            result.to_csv(csv)
        if plot:
            result.plot().savefig(plot, dpi=200)

    return show


def _output_parameters(name: str) -> list[Parameter]:
    result: type[Result] = analyses.load(name).result
    offered = signature(_output).parameters.values()
    return [p for p in offered if p.name not in _NEEDS or hasattr(result, _NEEDS[p.name])]


def _answer(dataset: Any, name: str, options: dict[str, Any]) -> None:
    horizon, tau = dataset.schema.horizon, options.get("tau")
    if not all(0 <= time <= horizon for time in options.get("at") or ()):
        raise InvalidRequest(f"--at takes a time from 0 to the horizon, {horizon:g}")
    if tau is not None and not 0 < tau <= horizon:
        raise InvalidRequest(f"--tau takes a time above 0 and up to the horizon, {horizon:g}")
    show = _output(**{p.name: options.pop(p.name) for p in _output_parameters(name)})
    show(getattr(dataset, name)(**_arguments(name, options)))


def _with_request_options(
    command: Callable[..., None], name: str, extra: Iterable[Parameter]
) -> Callable[..., None]:
    model = analyses.load(name).request
    own = [p for p in signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    words = [keyword("words", Words, None)] if model.positional else []
    # The analysis's own fields come before those that every request has.
    ordered = sorted(fields(model).items(), key=lambda item: item[0] in Request.model_fields)
    parameters = [*own[:2], *words, *(option(*field) for field in ordered), *own[2:], *extra]
    return with_gateway(with_parameters(command, parameters))


def _arguments(name: str, options: dict[str, Any]) -> dict[str, Any]:
    model = analyses.load(name).request
    if words := options.get("words"):
        first = model.positional[0]
        many = shape(fields(model)[first].annotation) is tuple
        if options[first] or (len(words) > 1 and not many):
            raise InvalidRequest(f"give {first} once: after the dataset, or with --{first}")
        options[first] = words if many else words[0]
    return given(model, options)


def _assumptions(
    people: int | None, event_rate: float | None, ratios: list[str] | None
) -> dict[str, Any]:
    stated = {"people": people, "event_rate": event_rate, "hazard_ratios": ratios and pairs(ratios)}
    return {name: value for name, value in stated.items() if value is not None}
