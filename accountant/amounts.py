"""Exact amounts of privacy loss: budgets, prices and their conversion.

An account has one currency. A pure budget counts epsilon; an approximate one counts zCDP's rho.
Every "amount" is a Decimal in that currency and a whole multiple of `UNIT`.
"""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, InvalidOperation, localcontext
from functools import lru_cache
from typing import Literal, TypeAlias

from accountant.errors import Invalid

Number: TypeAlias = Decimal | int | float | str
Currency: TypeAlias = Literal["epsilon", "rho"]
NoiseKind: TypeAlias = Literal["laplace", "gaussian"]

ZERO = Decimal(0)
UNIT = Decimal("1e-18")
EPSILON_STEP = Decimal("1e-12")
MAX_EPSILON = Decimal(10**9)
MIN_DELTA = Decimal("1e-100")
# Wide enough that no sum of amounts is ever rounded, whatever the thread's own context says.
EXACT = Context(prec=60)

# OpenDP's lowest Renyi order. Going lower would buy more rho than its conversion grants.
_MIN_ORDER = 1.01
# A rho gives up this much, so that OpenDP's outward rounding still finds it within its epsilon.
_SHAVE = Decimal("0.999999999999")
_SHOWN = Context(prec=6)


@dataclass(frozen=True)
class Price:
    """What one request costs.

    `amount` is the charge, in `currency`. `loss` is what the measurement may spend, in the measure
    of its noise: epsilon for Laplace, rho for Gaussian. It is never worth more than the charge.
    """

    epsilon: Decimal
    noise: NoiseKind
    currency: Currency
    amount: Decimal
    loss: float


@dataclass(frozen=True, init=False)
class Budget:
    """A total privacy loss: pure epsilon if `delta` is 0, otherwise (epsilon, delta).

    >>> Budget(10, 1e-6).fits(Budget(10, 1e-6).total, epsilon=1)
    63
    """

    epsilon: Decimal
    delta: Decimal = ZERO

    def __init__(self, epsilon: Number, delta: Number | None = None) -> None:
        object.__setattr__(self, "epsilon", exact_epsilon(epsilon))
        object.__setattr__(self, "delta", _exact_delta(delta or 0))

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:f}" + (f", delta {self.delta:g}" if self.delta else "")

    @property
    def currency(self) -> Currency:
        return "rho" if self.delta else "epsilon"

    @property
    def total(self) -> Decimal:
        """The whole budget as an amount."""
        return self.amount(self.epsilon)

    def amount(self, epsilon: Number) -> Decimal:
        """A cap, allowance or reserve given in epsilon (0 is allowed) as an amount."""
        if _decimal(epsilon, "epsilon") == 0:
            return ZERO
        exact = exact_epsilon(epsilon)
        return _rho(exact, self.delta) if self.delta else exact

    def price(self, epsilon: Number, noise: NoiseKind | None = None) -> Price:
        """The price of a request. The default noise is Gaussian where the budget allows it."""
        exact = exact_epsilon(epsilon)
        noise = noise or ("gaussian" if self.delta else "laplace")
        if noise == "laplace":
            squared = EXACT.divide(EXACT.multiply(exact, exact), 2)
            amount = _to_unit(squared, ROUND_CEILING) if self.delta else exact
            return Price(exact, noise, self.currency, amount, _float_under(exact))
        if not self.delta:
            raise Invalid("Gaussian noise needs a budget with a delta; use noise='laplace'")
        # The request buys the rounded rho itself, so epsilon=E exactly fits a budget of E.
        rho = _rho(exact, self.delta)
        if not rho:
            raise Invalid(f"epsilon {exact:f} is too small to buy anything at delta {self.delta:g}")
        return Price(exact, noise, "rho", rho, _float_under(rho))

    def epsilon_of(self, amount: Decimal) -> float:
        """An amount as an epsilon, for display. Under a delta these do not add up."""
        if not self.delta or amount <= 0:
            return float(amount)
        return float(_SHOWN.create_decimal(_epsilon(float(amount), float(self.delta))))

    def share(self, amount: Decimal) -> float:
        """An amount as a fraction of the whole budget."""
        return float(EXACT.divide(amount, self.total)) if self.total else 1.0

    def fits(self, amount: Decimal, epsilon: Number, noise: NoiseKind | None = None) -> int:
        """How many requests of this epsilon an amount pays for."""
        return int(EXACT.divide_int(max(amount, ZERO), self.price(epsilon, noise).amount))

    def largest_epsilon(self, amount: Decimal, noise: NoiseKind | None = None) -> Decimal:
        """The epsilon of the dearest request that an amount pays for, to six digits, or 0."""
        if not self.delta or amount <= 0:
            return max(amount, ZERO)
        laplace = noise == "laplace"
        near = math.sqrt(2 * amount) if laplace else _epsilon(float(amount), float(self.delta))
        shown = min(_SHOWN.create_decimal(near), MAX_EPSILON)
        for candidate in shown, _SHOWN.next_minus(shown):
            epsilon = plain(candidate.quantize(EPSILON_STEP, ROUND_FLOOR, EXACT))
            if epsilon > 0 and self.amount(epsilon) and self.fits(amount, epsilon, noise):
                return epsilon
        return ZERO


def exact_epsilon(value: Number) -> Decimal:
    """An epsilon as the decimal that was typed: the float 0.1 is exactly one tenth."""
    epsilon = _decimal(value, "epsilon")
    if not 0 < epsilon <= MAX_EPSILON:
        raise Invalid(f"epsilon must be above 0 and at most 1e9, not {epsilon:.6g}")
    if epsilon != epsilon.quantize(EPSILON_STEP, context=EXACT):
        raise Invalid(f"epsilon may have at most 12 decimals; round {epsilon:.17g}")
    return plain(epsilon)


def plain(amount: Decimal) -> Decimal:
    """The same number without trailing zeros, so that equal amounts print alike."""
    return Decimal(f"{amount.normalize(EXACT):f}")


def _exact_delta(value: Number) -> Decimal:
    delta = _decimal(value, "delta")
    if delta and not MIN_DELTA <= delta < 1:
        raise Invalid(f"delta must be 0, or at least 1e-100 and below 1, not {delta:.6g}")
    return plain(delta) if delta else ZERO


def _decimal(value: Number, name: str) -> Decimal:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        raise Invalid(f"{name} must be a number") from None
    if not number.is_finite():
        raise Invalid(f"{name} must be a finite number")
    return number


def _to_unit(value: Decimal, rounding: str) -> Decimal:
    return plain(value.quantize(UNIT, rounding, EXACT))


def _float_under(value: Decimal) -> float:
    nearest = float(value)
    return nearest if Decimal(nearest) <= value else math.nextafter(nearest, 0)


# OpenDP's conversion is that of Canonne, Kamath and Steinke (2020): for every order a > 1,
# rho-zCDP implies (epsilon, delta)-DP with
#     epsilon = a rho + (ln(1/delta) - ln a) / (a - 1) + ln(1 - 1/a),
# and the best order has rho (a - 1)^2 = ln(1/delta) - ln a. Any order is safe, so floats may
# choose it. Solving for rho here takes microseconds; inverting OpenDP's map takes a search.


def _epsilon_at(order: float, rho: float, delta: float) -> float:
    return order * rho - math.log(delta * order) / (order - 1) + math.log1p(-1 / order)


def _best_order(delta: float, *, rho: float = math.inf, epsilon: float = math.inf) -> float:
    """The order that is best for the given rho or epsilon. Both fall as the best order rises."""
    low, high = _MIN_ORDER, max(1 / delta, _MIN_ORDER)
    for _ in range(64):
        order = math.sqrt(low * high)
        its_rho = -math.log(delta * order) / (order - 1) ** 2
        if its_rho > rho or _epsilon_at(order, its_rho, delta) > epsilon:
            low = order
        else:
            high = order
    return low


def _epsilon(rho: float, delta: float) -> float:
    return max(_epsilon_at(_best_order(delta, rho=rho), rho, delta), 0.0)


@lru_cache(maxsize=4096)
def _rho(epsilon: Decimal, delta: Decimal) -> Decimal:
    """The largest amount of rho that is (epsilon, delta)-DP."""
    # Eight digits lose nothing at a maximum, and give the same amount on every platform.
    order = Decimal(f"{_best_order(float(delta), epsilon=float(epsilon)):.8g}")
    with localcontext(EXACT):
        rho = (epsilon + (delta * order).ln() / (order - 1) - (1 - 1 / order).ln()) / order
        return _to_unit(max(rho * _SHAVE, ZERO), ROUND_FLOOR)
