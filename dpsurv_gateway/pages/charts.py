"""The geometry of the chart of spend over time, in percentages of its box."""

from collections.abc import Iterable
from datetime import date, timedelta
from math import ceil
from typing import NamedTuple

from accountant.amounts import Budget
from accountant.records import Spend

# The top of the scale is the first of these that holds the spend, so that a small one still shows.
_TOPS = 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0
_ROWS = 4
# More dates than this overlap on a phone.
_MOST_DATES = 4
_FEWEST_DAYS = 7


class Tick(NamedTuple):
    position: float
    label: str


class SpendChart(NamedTuple):
    """`line` is an SVG path in a box of 100 by 100, which starts at the bottom left."""

    line: str
    shares: list[Tick]
    dates: list[Tick]
    first: date
    last: date


def spend_chart(days: Iterable[Spend], budget: Budget, today: date) -> SpendChart | None:
    """The running total as a share of the budget, stepping at the middle of each day."""
    steps = sorted((date.fromisoformat(day.group or ""), budget.share(day.amount)) for day in days)
    if not steps:
        return None
    last = max(today, steps[-1][0])
    first = min(steps[0][0], last - timedelta(_FEWEST_DAYS - 1))
    span = (last - first).days + 1
    # Rounded, or a budget spent exactly could seem a hair past its end.
    used = round(sum(share for _, share in steps), 9)
    top = next((top for top in _TOPS if used <= top), ceil(used))

    def across(day: date) -> float:
        return round(100 * ((day - first).days + 0.5) / span, 2)

    line, total = "M0 100", 0.0
    for day, share in steps:
        total += share
        line += f"H{across(day)}V{abs(100 - 100 * total / top):.2f}"
    stride = ceil(span / _MOST_DATES)
    marked = (first + timedelta(offset) for offset in range(stride // 2, span, stride))
    form = "%b %Y" if span > 365 else "%d %b"
    shares = [Tick(100 - 100 * n / _ROWS, f"{100 * top * n / _ROWS:g}%") for n in range(_ROWS + 1)]
    dates = [Tick(across(day), day.strftime(form).lstrip("0")) for day in marked]
    return SpendChart(f"{line}H100", shares, dates, first, last)
