"""Records that read well in a terminal and a notebook."""

from typing import TYPE_CHECKING

from dpsurv_gateway.display import Report
from dpsurv_gateway.schema import Public

if TYPE_CHECKING:
    from rich.console import RenderableType


class Printed(Public):
    """A record that is shown as its `_report`."""

    def _report(self) -> Report:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._report().text()

    __repr__ = __str__

    def __rich__(self) -> "RenderableType":
        return self._report().rich()

    def _repr_html_(self) -> str:
        return self._report().html()
