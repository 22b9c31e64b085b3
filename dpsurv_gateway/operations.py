"""What a gateway can be asked. The HTTP routes, the client and the shell are made from it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import BaseModel, create_model

from accountant import errors as ledger
from accountant.records import Role
from dpsurv_gateway import errors
from dpsurv_gateway.schema import Public

F = TypeVar("F", bound=Callable[..., Any])

ANALYST: tuple[Role, ...] = ("analyst",)
STEWARD: tuple[Role, ...] = ("steward",)
OVERSEERS: tuple[Role, ...] = ("steward", "auditor")
EVERYONE: tuple[Role, ...] = ("analyst", "steward", "auditor")


@dataclass(frozen=True)
class Operation:
    """One method of `Gateway`: who may call it, its route under /v1, and its body."""

    verb: str
    path: str
    roles: tuple[Role, ...]
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def arguments(self) -> type[BaseModel]:
        """The model that validates a call, whichever front it came by."""
        hints = get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {
            p.name: (hints[p.name], ... if p.default is p.empty else p.default)
            for p in self.parameters
        }
        return create_model(self.name.title().replace("_", ""), __base__=Public, **fields)

    @cached_property
    def returns(self) -> Any:
        return get_type_hints(self.function)["return"]


OPERATIONS: dict[str, Operation] = {}


def operation(route: str, roles: tuple[Role, ...]) -> Callable[[F], F]:
    """Enter a method in `OPERATIONS`, and send its calls through its object's `perform`."""

    def register(function: F) -> F:
        verb, path = route.split()
        entry = OPERATIONS[function.__name__] = Operation(verb, path, roles, function)

        @wraps(function)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            given = inspect.Signature(entry.parameters).bind(*args, **kwargs)
            return self.perform(entry, given.arguments)

        return cast(F, call)

    return register


_TRANSLATIONS: dict[type[ledger.LedgerError], type[errors.GatewayError]] = {
    ledger.NotFound: errors.NotFound,
    ledger.Invalid: errors.InvalidRequest,
    ledger.OverBudget: errors.BudgetExceeded,
    ledger.AwaitingApproval: errors.ApprovalRequired,
    ledger.Refused: errors.PolicyViolation,
    ledger.AttemptFailed: errors.ReleaseLost,
    ledger.VerificationFailed: errors.VerificationFailed,
    ledger.LedgerError: errors.Unavailable,
}


def translated(error: ledger.LedgerError) -> errors.GatewayError:
    """The accountant's error as the one that users catch."""
    return next(ours for its, ours in _TRANSLATIONS.items() if isinstance(error, its))(str(error))


@contextmanager
def gateway_errors() -> Iterator[None]:
    try:
        yield
    except ledger.LedgerError as error:
        raise translated(error) from None
