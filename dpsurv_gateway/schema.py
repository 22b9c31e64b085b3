"""What is public about a dataset. A steward declares all of it; none is read off the data."""

from pydantic import BaseModel, ConfigDict

from dpsurv_gateway.errors import InvalidRequest, unknown

# How a person's follow-up ended.
CENSORED, EVENT, COMPETING = 0, 1, 2


class Public(BaseModel):
    """An immutable record of public or already noisy values, safe to show an analyst."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Number(Public):
    """A numeric column, clamped to its bounds."""

    bounds: tuple[float, float]


class Category(Public):
    """A categorical column. The first level is the reference."""

    levels: tuple[str, ...]


class Schema(Public):
    """The columns an analyst can name, and the shape of follow-up."""

    max_people: int
    horizon: float
    unit: str = "time units"
    resolution: float | None = None
    """The step that times are recorded in: 1 for whole months when the unit is months."""
    delayed_entry: bool = False
    competing_risks: bool = False
    columns: dict[str, Number | Category] = {}

    def column(self, name: str) -> Number | Category:
        if name not in self.columns:
            raise InvalidRequest(unknown("column", name, self.columns))
        return self.columns[name]
