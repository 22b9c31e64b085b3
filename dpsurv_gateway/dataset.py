"""What an analyst holds: a dataset, with one method for each analysis in the catalog."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from dpsurv_gateway import analyses
from dpsurv_gateway.errors import InvalidRequest, unknown
from dpsurv_gateway.quotes import Order, Plan, Quote
from dpsurv_gateway.requests import validated
from dpsurv_gateway.schema import Schema

if TYPE_CHECKING:
    from dpsurv_gateway.records import Balance
    from dpsurv_gateway.results import Result

Batch: TypeAlias = Sequence[tuple[str, Mapping[str, Any]]]


class Backend(Protocol):
    """Who answers: a gateway in this process, one across HTTP, or synthetic people."""

    def run(self, dataset: str, analysis: str, arguments: Mapping[str, Any]) -> Result: ...
    def quote(self, dataset: str, orders: list[Order]) -> Quote: ...
    def budget(self, dataset: str) -> Balance: ...


class Dataset:
    """A dataset's analyses, such as `logrank_test`, `kaplan_meier` and `cox`.

    `schema` lists the columns. `delta` is None on a pure budget.
    """

    def __init__(self, backend: Backend, name: str, schema: Schema, delta: float | None) -> None:
        self._backend = backend
        self.name = name
        self.schema = schema
        self.delta = delta

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} with columns {list(self.schema.columns)}>"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *analyses.CATALOG]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in analyses.CATALOG:
            raise AttributeError(unknown("analysis", name, analyses.CATALOG))
        return _Method(name, partial(self._backend.run, self.name, name))

    def budget(self) -> Balance:
        """The budget: `total`, `spent` and `remaining`."""
        return self._backend.budget(self.name)

    def quote(self, analysis: str | Batch, /, *args: Any, **kwargs: Any) -> Quote:
        """The exact price of a request, or of a list of (analysis, arguments), and any refusal.

        It costs nothing and never touches the registry.
        """
        return self._backend.quote(self.name, _orders(analysis, args, kwargs))

    def plan(
        self,
        analysis: str | Batch,
        /,
        *args: Any,
        assume: Mapping[str, Any] | None = None,
        power: float | None = None,
        **kwargs: Any,
    ) -> Plan:
        """Look before paying: a `quote`, and what to expect of the answer.

        `assume` gives `people`, `event_rate` and `hazard_ratios`; from them comes a test's power
        or an estimate's interval width. `power` asks for the epsilon that reaches it.
        It costs nothing and never touches the registry.
        """
        orders = _orders(analysis, args, kwargs)
        quote = self._backend.quote(self.name, orders)
        if assume is None and power is None:
            return Plan(**dict(quote))
        from dpsurv_gateway.planning import make_plan

        return make_plan(quote, orders, self.schema, self.delta, assume or {}, power)

    def practice(self, **assume: Any) -> Dataset:
        """The same methods, free, on synthetic people made from the public schema alone.

        It takes `people`, `event_rate` and `hazard_ratios`, as `plan` does.
        """
        from dpsurv_gateway.practice import practice_dataset

        return practice_dataset(self.name, self.schema, self.delta, assume)


class _Method:
    """An analysis as a method, with the signature and help of its request model."""

    def __init__(self, name: str, run: Callable[[Mapping[str, Any]], Result]) -> None:
        self.__name__ = name
        self._run = run

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        return self._run(_named(self.__name__, args, kwargs))

    @property
    def __signature__(self) -> inspect.Signature:
        model = analyses.load(self.__name__).request
        named = inspect.signature(model).parameters
        first = [named[n].replace(kind=named[n].POSITIONAL_OR_KEYWORD) for n in model.positional]
        return inspect.Signature(
            [*first, *(p for n, p in named.items() if n not in model.positional)]
        )

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        fields = analyses.load(self.__name__).request.model_fields
        lines = (f"{field.alias or name}: {field.description}" for name, field in fields.items())
        return "\n".join([analyses.CATALOG[self.__name__], "", *lines])


def _named(analysis: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    positional = analyses.load(analysis).request.positional
    if len(args) > len(positional) or kwargs.keys() & positional[: len(args)]:
        raise InvalidRequest(
            f"{analysis} takes {' and '.join(positional) or 'nothing'} by position, "
            "and every other argument by name, once"
        )
    return dict(zip(positional, args, strict=False)) | dict(kwargs)


def _orders(analysis: str | Batch, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Order]:
    if isinstance(analysis, str):
        return [Order(analysis=analysis, arguments=_named(analysis, args, kwargs))]
    if args or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in analysis):
        raise InvalidRequest('a batch is a list of pairs, such as ("cox", {"terms": ["age"]})')
    # Named arguments, such as epsilon or purpose, stand for every request of the batch.
    orders = [validated(Order, {"analysis": name, "arguments": own}) for name, own in analysis]
    return [Order(analysis=o.analysis, arguments={**kwargs, **o.arguments}) for o in orders]
