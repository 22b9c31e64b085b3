"""Templates and styles for the console and the audit report. Neither holds any script."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dpsurv_gateway import display, trail


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def stylesheet(name: str) -> str:
    """The shared styles, followed by those of the console or the report."""
    styles = files(__name__) / "styles"
    return "".join((styles / f"{part}.css").read_text("utf-8") for part in ("shared", name))


def percent(share: float) -> str:
    """A share that never rounds to nothing, or to all, unless it is."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _figure(value: float | Decimal) -> str:
    return f"{float(value):.4g}" if value < 1000 else f"{value:,.0f}"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _minute(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M}"


def _as_text(value: object) -> object:
    """Escaping stops markup, but a direction override could still make a request read falsely."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else display.printable(value)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        percent=percent,
        figure=_figure,
        counted=_counted,
        minute=_minute,
        moment=display.moment,
        grouped="{:,}".format,
        columns=display.columns,
        entry_in_words=trail.entry_in_words,
        refusal_in_words=trail.refusal_in_words,
        request_in_words=trail.request_in_words,
        value_in_words=trail.value_in_words,
    )
    return environment
