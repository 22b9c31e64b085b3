"""What an analyst can learn of requests before making them: price, refusals and prospects."""

from decimal import Decimal
from typing import Any, Self

from dpsurv_gateway.display import Report, Rows
from dpsurv_gateway.errors import GatewayError, error_named
from dpsurv_gateway.printed import Printed
from dpsurv_gateway.results import Cost
from dpsurv_gateway.schema import Public

MAX_ORDERS = 100


class Order(Public):
    """One request of a batch."""

    analysis: str
    arguments: dict[str, Any]


class Refusal(Public):
    """An error as a record: the name of its class, and its message."""

    error: str
    message: str

    @classmethod
    def of(cls, error: GatewayError) -> Self:
        return cls(error=type(error).__name__, message=str(error))

    def exception(self) -> GatewayError:
        return error_named(self.error)(self.message)


class QuotedOrder(Public):
    """`charge` is in the budget's currency, and 0 if a stored release would answer."""

    analysis: str
    cost: Cost
    charge: Decimal
    replay: bool = False
    needs_approval: bool = False
    refusal: Refusal | None = None

    @property
    def outcome(self) -> str:
        if self.refusal:
            return f"refused: {self.refusal.error}"
        if self.needs_approval:
            return "would be charged, once a steward approves"
        return "free replay" if self.replay else "would be charged"


class Quote(Printed):
    """What a batch would cost if it were sent now, in order. `share` is of the whole budget."""

    orders: tuple[QuotedOrder, ...]
    currency: str
    total: Decimal
    share: float

    @property
    def allowed(self) -> bool:
        return not any(order.refusal for order in self.orders)

    def require(self) -> None:
        """Raise the error that the first refused request would get."""
        for order in self.orders:
            if order.refusal:
                raise order.refusal.exception()

    def _tables(self) -> dict[str, Rows]:
        rows = [
            {
                "request": order.analysis,
                "price": order.cost.in_words(),
                "outcome": order.outcome,
            }
            for order in self.orders
        ]
        return {"": rows}

    def _notes(self) -> list[str]:
        refusals = (order.refusal.message for order in self.orders if order.refusal)
        return [line for message in dict.fromkeys(refusals) for line in message.splitlines()]

    def _report(self) -> Report:
        verdict = "Allowed" if self.allowed else "Not allowed"
        price = f"{self.currency} {float(self.total):.6g}, or {self.share:.1%} of the budget"
        footer = ["Nothing was charged, and the registry was not read"]
        return Report(
            "", "Plan", f"{verdict}. It would cost {price}.", self._tables(), self._notes(), footer
        )


class Expectation(Public):
    """What one request, at position `order`, is likely to say `of` a test, term or group."""

    order: int
    of: str
    power: float | None
    power_error: float | None
    """The standard error of `power` from simulation."""
    interval_width: float | None
    """The median of upper minus lower, on the scale of the result's table."""
    epsilon_needed: float | None
    """For the wanted power; None if no epsilon reaches it with this many people."""


class Plan(Quote):
    """A quote, with what to expect if the analyst's assumptions hold."""

    expected: tuple[Expectation, ...] = ()
    wanted_power: float | None = None

    @property
    def power(self) -> float | None:
        """The power of the first test or term."""
        return self.expected[0].power if self.expected else None

    @property
    def epsilon_needed(self) -> float | None:
        """The epsilon at which the first test or term has the wanted power."""
        return self.expected[0].epsilon_needed if self.expected else None

    def _tables(self) -> dict[str, Rows]:
        rows = [
            {"request": self.orders[row.order].analysis}
            | row.model_dump(exclude={"order"}, exclude_none=True)
            for row in self.expected
        ]
        return super()._tables() | ({"If the assumptions hold": rows} if rows else {})

    def _notes(self) -> list[str]:
        if self.wanted_power and self.power is not None and self.epsilon_needed is None:
            return [
                *super()._notes(),
                f"No epsilon gives power {self.wanted_power:g} at this size.",
            ]
        return super()._notes()
