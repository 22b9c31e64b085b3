"""The errors that users see. Each is built from public values and says what to change."""

from policies.wording import quoted as quoted
from policies.wording import unknown as unknown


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


class ApprovalRequired(PolicyViolation):
    """The request waits for a steward. Send it again once approved. Nothing was charged."""


class NotAuthenticated(GatewayError):
    """The token is missing, unknown, expired or revoked."""


class Forbidden(GatewayError):
    """The user's roles do not allow this."""


class NotFound(InvalidRequest):
    """No such dataset, release or record, among those that the user may see."""


class Overloaded(Unavailable):
    """The server is at a limit of rate or of concurrent work. Nothing was charged."""


class ReleaseLost(GatewayError):
    """The request was charged, and its run failed or crashed. It is never run again."""


class VerificationFailed(GatewayError):
    """A ledger, export, receipt or checkpoint is not what was signed."""


def error_named(name: str) -> type[GatewayError]:
    """The class of an error that was stored or sent by its name."""
    found = globals().get(name)
    return found if isinstance(found, type) and issubclass(found, GatewayError) else GatewayError
