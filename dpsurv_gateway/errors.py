"""The errors that users see. Each is built from public values and says what to change."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_QUOTED = 60


class GatewayError(Exception):
    """The base of every error that the gateway raises on purpose."""


class InvalidRequest(GatewayError):
    """The request is malformed or names something that was not declared. Nothing was charged."""


class InvalidConfiguration(GatewayError):
    """A steward's configuration, policy or extract cannot be used as it stands."""


class PolicyViolation(GatewayError):
    """The dataset's policy forbids the request. Nothing was charged."""


class BudgetExceeded(GatewayError):
    """The request costs more than is left. Nothing was charged."""


class Unavailable(GatewayError):
    """The registry, the ledger or a server cannot answer now."""


def quoted(text: object) -> str:
    """Users' text for a message: short, in quotes, with control characters escaped."""
    shown = str(text)
    return repr(shown if len(shown) <= MAX_QUOTED else shown[:MAX_QUOTED] + "...")


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, with the nearest valid name or else all of them."""
    names = list(known)
    by_fold = {candidate.casefold(): candidate for candidate in names}
    nearest = get_close_matches(name[:MAX_QUOTED].casefold(), by_fold, n=1)
    if nearest:
        return f"unknown {kind} {quoted(name)}; did you mean {quoted(by_fold[nearest[0]])}?"
    return f"unknown {kind} {quoted(name)}; choose from: {', '.join(map(quoted, names)) or 'none'}"
