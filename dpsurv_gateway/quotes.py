"""The price of requests that have not been made, and whether they would be answered."""

from decimal import Decimal
from typing import Any, Self

from dpsurv_gateway.errors import GatewayError, error_named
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
    refusal: Refusal | None = None


class Quote(Public):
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
