"""Which gateway a command talks to: a configuration in this process, or a server."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import signature
from typing import Annotated, Any, Self

import typer

import dpsurv_gateway as dpsurv
from dpsurv_gateway.cli.console import DEFAULT_CONFIG, ConfigOption
from dpsurv_gateway.cli.options import keyword, with_parameters
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.gateway import Gateway

ServerOption = Annotated[
    str | None, typer.Option(envvar="DPSURV_SERVER", help="A server's URL, in place of --config.")
]
TokenOption = Annotated[
    str | None, typer.Option(envvar="DPSURV_TOKEN", help="Your token for that server.")
]
ActingAsOption = Annotated[
    str | None, typer.Option(help="With --config, the name for the ledger. Default: your login.")
]


@dataclass(frozen=True, repr=False)
class Target:
    config: ConfigOption = DEFAULT_CONFIG
    server: ServerOption = None
    token: TokenOption = None
    acting_as: ActingAsOption = None

    def as_typed(self, context: typer.Context) -> Self:
        """An option that was typed beats the environment, so that the right budget pays."""
        sources = {
            name: context.get_parameter_source(name) for name in ("config", "server", "token")
        }
        typed = {
            name for name, source in sources.items() if source and source.name == "COMMANDLINE"
        }
        if {"config", "server"} <= typed:
            raise InvalidRequest("give --config or --server, not both")
        target = replace(self, server=None) if "config" in typed else self
        if "token" in typed and not target.server:
            raise InvalidRequest("--token is for a server; name one with --server, and no --config")
        return target

    def gateway(self) -> Gateway:
        if self.server:
            return dpsurv.connect(self.server, token=self.token)
        from dpsurv_gateway.config import load_config
        from dpsurv_gateway.institution import Institution

        # Not started: a command opens only the ledger or table that it turns out to need.
        return Institution(load_config(self.config), operator=self.acting_as).as_operator()


def with_gateway(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command whose first parameter is a `Gateway` the options that name one."""
    shared = signature(Target).parameters

    def wrapper(context: typer.Context, **options: Any) -> None:
        target = Target(**{name: options.pop(name) for name in shared})
        with target.as_typed(context).gateway() as gateway:
            command(gateway=gateway, **options)

    wrapper.__doc__ = command.__doc__
    own = list(signature(command).parameters.values())[1:]
    return with_parameters(wrapper, [keyword("context", typer.Context), *own, *shared.values()])
