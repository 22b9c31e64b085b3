"""`dpsurv across-sites`: one test over the datasets of several gateways."""

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dpsurv_gateway import sites
from dpsurv_gateway.cli.console import JsonOption, print_record
from dpsurv_gateway.cli.target import Target
from dpsurv_gateway.errors import GatewayError, InvalidRequest


class Test(StrEnum):
    TWO_SAMPLE = "two-sample-test"
    LOGRANK = "logrank-test"


def _each(text: str) -> Any:
    return typer.Option(help=f"{text} Give it once, or once for each site.")


def across_sites(
    test: Test,
    site: Annotated[list[str], typer.Option(help="A server's URL or a configuration. Repeat it.")],
    dataset: Annotated[list[str], _each("The dataset's name.")],
    epsilon: Annotated[list[str], _each("The privacy loss to spend.")],
    token: Annotated[
        list[str] | None,
        typer.Option(envvar="DPSURV_TOKENS", help="Your token for each server, in their order."),
    ] = None,
    where: Annotated[list[str] | None, _each("A cohort filter.")] = None,
    noise: Annotated[list[str] | None, _each("laplace or gaussian.")] = None,
    purpose: Annotated[list[str] | None, _each("Why, for the ledger.")] = None,
    project: Annotated[list[str] | None, _each("The project that pays.")] = None,
    by: Annotated[str | None, typer.Option(help="Log-rank: compare groups within sites.")] = None,
    strata: Annotated[list[str] | None, typer.Option(help="Log-rank: a stratum.")] = None,
    trend: Annotated[bool, typer.Option("--trend", help="Log-rank: test for trend.")] = False,
    method: Annotated[str | None, typer.Option(help="Two-sample: bounded or exact.")] = None,
    alpha: float = 0.05,
    fresh: Annotated[bool, typer.Option("--fresh", help="Pay for new draws.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(help="To finish a fresh run.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a test across gateways. Each site pays from its own budget, under its own policy."""

    def per_site(name: str, values: list[str] | None) -> list[Any]:
        if values and len(values) not in (1, len(site)):
            raise InvalidRequest(f"give --{name} once, or once for each of the {len(site)} sites")
        return [values[n % len(values)] if values else None for n in range(len(site))]

    if test is Test.TWO_SAMPLE and (len(site) != 2 or by or strata or trend):
        raise InvalidRequest("two-sample-test takes two sites, and no --by, --strata or --trend")
    if test is Test.LOGRANK and method:
        raise InvalidRequest("logrank-test takes no --method")
    if token and len(token) != sum("://" in place for place in site):
        raise InvalidRequest("give one --token for each server, so that none is sent to another")
    tokens = iter(token or ())
    own = {
        "epsilon": epsilon,
        "where": where,
        "noise": noise,
        "purpose": purpose,
        "project": project,
    }
    arguments: dict[str, Any] = {name: per_site(name, values) for name, values in own.items()}
    arguments |= {"alpha": alpha, "fresh": fresh, "idempotency_key": idempotency_key}
    with ExitStack() as stack:
        datasets = []
        places = zip(site, per_site("dataset", dataset), strict=True)
        for number, (place, name) in enumerate(places, 1):
            target = Target(Path(place))
            if "://" in place:
                target = Target(server=place, token=next(tokens, None))
            try:
                datasets.append(stack.enter_context(target.gateway()).dataset(name))
            except GatewayError as error:
                raise type(error)(f"site {number}: {error}") from None
        if test is Test.LOGRANK:
            result = sites.logrank_test(
                datasets, by=by, strata=strata or (), trend=trend, **arguments
            )
        else:
            arguments["method"] = method or "bounded"
            result = sites.two_sample_test(*datasets, **arguments)
    print_record(result, as_json)
