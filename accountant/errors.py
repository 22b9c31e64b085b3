"""The accountant's errors. Each message is fit to show a user: no SQL, no password."""


class LedgerError(Exception):
    """The base of every error that the accountant raises on purpose."""


class Invalid(LedgerError, ValueError):
    """An amount, name or act cannot be accepted as it stands. Nothing was changed."""


class NotFound(Invalid):
    """No such dataset, user, project, token, approval or release."""


class KeyReused(Invalid):
    """The actor has used this idempotency key for a different request."""


class Refused(LedgerError):
    """A request was refused under `rule`. Nothing was charged, and the refusal is logged."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        self.rule = rule


class OverBudget(Refused):
    """The request costs more than the account, its unreserved part or the project has left."""


class OverLimit(Refused):
    """The request would pass a `Limit` that the caller set."""


class NotPermitted(Refused):
    """The request names a project that its actor cannot use, or a steward has denied it."""


class AwaitingApproval(Refused):
    """The request is filed as `approval`. Sent again once a steward has approved it, it runs."""

    def __init__(self, message: str, approval: int = 0) -> None:
        super().__init__(message, "approval")
        self.approval = approval


class AttemptFailed(LedgerError):
    """The attempt under this key was charged, then failed or was lost. It never runs again."""


class LedgerUnavailable(LedgerError):
    """The ledger cannot be read or written now."""


class NeedsReconciling(LedgerUnavailable):
    """The ledger is missing, or is not the one that the anchor last saw."""


class VerificationFailed(LedgerError):
    """A ledger, export, receipt or checkpoint is not what was signed."""
