"""Which gateway a command talks to: a configuration in this process, or a server."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Annotated, Any

import typer

import dpsurv_gateway as dpsurv
from dpsurv_gateway.cli.console import DEFAULT_CONFIG, ConfigOption
from dpsurv_gateway.cli.options import with_parameters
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

    def wrapper(**options: Any) -> None:
        with Target(**{name: options.pop(name) for name in shared}).gateway() as gateway:
            command(gateway=gateway, **options)

    wrapper.__doc__ = command.__doc__
    own = list(signature(command).parameters.values())[1:]
    return with_parameters(wrapper, [*own, *shared.values()])
