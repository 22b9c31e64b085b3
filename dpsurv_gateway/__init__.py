"""Differentially private survival analysis on a SQL registry.

import dpsurv_gateway as dpsurv

breast = dpsurv.open("dpsurv.toml").dataset("breast")  # or dpsurv.connect(url, token=...)
print(breast.logrank_test(by="therapy", epsilon=0.5))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpsurv_gateway.client import connect as connect
    from dpsurv_gateway.dataset import Dataset as Dataset
    from dpsurv_gateway.errors import ApprovalRequired as ApprovalRequired
    from dpsurv_gateway.errors import BudgetExceeded as BudgetExceeded
    from dpsurv_gateway.errors import Forbidden as Forbidden
    from dpsurv_gateway.errors import GatewayError as GatewayError
    from dpsurv_gateway.errors import InvalidConfiguration as InvalidConfiguration
    from dpsurv_gateway.errors import InvalidRequest as InvalidRequest
    from dpsurv_gateway.errors import NotAuthenticated as NotAuthenticated
    from dpsurv_gateway.errors import NotFound as NotFound
    from dpsurv_gateway.errors import Overloaded as Overloaded
    from dpsurv_gateway.errors import PolicyViolation as PolicyViolation
    from dpsurv_gateway.errors import ReleaseLost as ReleaseLost
    from dpsurv_gateway.errors import Unavailable as Unavailable
    from dpsurv_gateway.errors import VerificationFailed as VerificationFailed
    from dpsurv_gateway.institution import open as open
    from dpsurv_gateway.sites import logrank_test as logrank_test
    from dpsurv_gateway.sites import two_sample_test as two_sample_test

# Names load on first use, so that a client or `dpsurv --help` never pays for the database stack.
_HOMES = {
    "client": "connect",
    "dataset": "Dataset",
    "errors": "ApprovalRequired BudgetExceeded Forbidden GatewayError InvalidConfiguration "
    "InvalidRequest NotAuthenticated NotFound Overloaded PolicyViolation ReleaseLost Unavailable "
    "VerificationFailed",
    "institution": "open",
    "sites": "logrank_test two_sample_test",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
