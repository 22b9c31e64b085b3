"""Figures for a paper. Import this module only to draw: matplotlib is slow to load."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from dpsurv_gateway import display
from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.results import PRACTICE_MARK, Result

# Okabe and Ito's colours, which readers with colour-blindness can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WIDTH, _ROW_HEIGHT = 7.0, 0.2  # inches
_LONGEST_LABEL = 36
# A forest plot's axis stops here, so that one unbounded interval does not flatten the others.
_WIDEST_RATIO = 50.0


class Estimate(NamedTuple):
    """One line of a forest plot. A limit of None is unbounded."""

    label: str
    ratio: float | None
    lower: float | None
    upper: float | None
    p_value: float | None = None


class Curve(NamedTuple):
    """One group's curve and band, and its row of the at-risk table."""

    label: str
    times: Floats
    values: Floats
    lower: Floats
    upper: Floats
    at_risk: Sequence[str]
    known: bool = True
    """If not, the band is drawn with no line."""


class _NotebookFigure(Figure):
    """Shows in a notebook without pyplot, which would need a backend and keep the figure alive."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def _label(text: str) -> str:
    shown = display.printable(text)
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"


def _figure(result: Result, height: float) -> Figure:
    figure = _NotebookFigure(figsize=(_WIDTH, height), dpi=200, layout="constrained")
    title = textwrap.fill(display.printable(result.title()), 80, max_lines=2)
    if result.practice:
        figure.suptitle(f"{PRACTICE_MARK}\n{title}", color="#B00020", fontweight="bold", size=10)
        figure.text(0.5, 0.55, "SYNTHETIC", size=48, alpha=0.1, ha="center", va="center")
    else:
        figure.suptitle(title, fontweight="bold", size=10)
    caption = textwrap.fill(display.printable(result.caption()), 130, max_lines=3)
    figure.supxlabel(caption, x=0.01, ha="left", size=7, color="0.4")
    return figure


def curves(
    result: Result, groups: Sequence[Curve], ticks: Sequence[float], x_label: str, y_label: str
) -> Figure:
    """Curves with their bands, above the numbers at risk at the `ticks`."""
    with mpl.rc_context(_STYLE):
        table_height = _ROW_HEIGHT * len(groups)
        figure = _figure(result, 4.6 + table_height)
        axes, table = figure.subplots(2, height_ratios=(3.2, table_height))
        lines, top = [], _top(groups)
        for index, group in enumerate(groups):
            colour = _COLOURS[index % len(_COLOURS)]
            upper = group.upper.clip(max=2 * top)
            axes.fill_between(group.times, group.lower, upper, color=colour, alpha=0.16, lw=0)
            dashes = _DASHES[index % len(_DASHES)]
            line = (group.times, group.values) if group.known else ([], [])
            lines += axes.plot(*line, color=colour, ls=dashes, lw=1.6)
            for tick, count in zip(ticks, group.at_risk, strict=True):
                table.text(tick, index, count, ha="center", va="center", size=8)
        span = (0, max(group.times[-1] for group in groups))
        axes.set(xlim=span, ylim=(0, top * 1.02), xticks=ticks, ylabel=y_label)
        axes.set_xlabel(display.printable(x_label))
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        labels = [_label(group.label) for group in groups]
        if 1 < len(groups) <= len(_COLOURS):
            axes.legend(lines, labels, frameon=False)
        elif len(groups) > 1:
            # Colours repeat, and the dashes tell such curves apart.
            beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 7}
            axes.legend(lines, labels, frameon=False, ncols=1 + len(groups) // 20, **beside)
        _row_labels(table, labels, pad=26)
        for text, drawn in zip(table.get_yticklabels(), lines, strict=True):
            text.set_color(drawn.get_color())
        table.set(xlim=span, xticks=[], frame_on=False)
        table.set_title("Number at risk (noisy)", loc="left", size=8, fontweight="bold")
    return figure


def _top(groups: Sequence[Curve]) -> float:
    """The top of the axis: above the bands, unless one runs far off on its own."""
    highest_value = max(group.values.max() for group in groups)
    return float(min(max(group.upper.max() for group in groups), 1.5 * highest_value or 1.0))


def _row_labels(axes: Axes, labels: Sequence[str], pad: float) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, pad=pad)


def forest(result: Result, estimates: Sequence[Estimate], level: float = 0.95) -> Figure:
    """Hazard ratios on a log scale, with the numbers beside them. An arrow runs off the axis."""
    with mpl.rc_context(_STYLE):
        figure = _figure(result, 1.4 + 1.5 * _ROW_HEIGHT * len(estimates))
        axes, numbers = figure.subplots(1, 2, width_ratios=(5, 4))
        left, right = _ratio_limits(estimates)
        for row, (_, ratio, lower, upper, p_value) in enumerate(estimates):
            low, high = lower or 0.0, math.inf if upper is None else upper
            ends = [min(max(end, left), right) for end in (low, high)]
            axes.plot(ends, [row, row], color="0.15", lw=1.2)
            for beyond, edge, arrow in ((low < left, left, "<"), (high > right, right, ">")):
                if beyond:
                    axes.plot(edge, row, arrow, color="0.15", ms=4, clip_on=False)
            if ratio is not None and left <= ratio <= right:
                axes.plot(ratio, row, "s", color=_COLOURS[0], ms=5)
            numbers.text(0.02, row, _ratio_text(ratio, low, high), va="center")
            if p_value is not None:
                numbers.text(1, row, display.p_value(p_value), va="center", ha="right")
        axes.axvline(1, color="0.55", lw=0.8, ls="--", zorder=0)
        axes.set(xscale="log", xlim=(left, right), xlabel="Hazard ratio (log scale)")
        _ratio_ticks(axes, right / left)
        axes.spines["left"].set_visible(False)
        _row_labels(axes, [_label(estimate.label) for estimate in estimates], pad=8)
        numbers.set(ylim=axes.get_ylim(), xlim=(0, 1))
        numbers.set_axis_off()
        heading = f"Hazard ratio ({100 * level:g}% CI)"
        numbers.set_title(heading, loc="left", x=0.02, size=9, fontweight="bold")
        numbers.set_title("p", loc="right", size=9, fontweight="bold")
    return figure


def _ratio_limits(estimates: Sequence[Estimate]) -> tuple[float, float]:
    values = [v for e in estimates for v in (e.ratio, e.lower, e.upper) if v] + [0.9, 1.1]
    left, right = max(min(values), 1 / _WIDEST_RATIO), min(max(values), _WIDEST_RATIO)
    margin = (right / left) ** 0.05
    return left / margin, right * margin


def _ratio_ticks(axes: Axes, span: float) -> None:
    if span > 5:
        axes.xaxis.set_major_locator(LogLocator(subs=(1.0,) if span > 300 else (1.0, 2.0, 5.0)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=(1, 2, 2.5, 5, 10)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _ratio_text(ratio: float | None, lower: float, upper: float) -> str:
    # A ratio per year of age or per cell has a narrow interval, which needs more decimals.
    decimals = 2 + sum(upper - lower < width for width in (0.1, 0.01))

    def shown(value: float) -> str:
        return (
            "∞" if value == math.inf else f"{value:.{decimals}f}" if value < 1e3 else f"{value:.0e}"
        )

    return (
        "not estimable" if ratio is None else f"{shown(ratio)} ({shown(lower)} to {shown(upper)})"
    )
