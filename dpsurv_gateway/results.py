"""What every result holds, and how it is printed and exported."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dpsurv_gateway import display
from dpsurv_gateway.printed import Printed
from dpsurv_gateway.privacy import NoiseKind
from dpsurv_gateway.schema import Public

if TYPE_CHECKING:
    import polars as pl

PRACTICE_MARK = "PRACTICE: synthetic data, not the registry"
EVERYONE = "all"  # the one group of a result that has no `by`


def frame(rows: display.Rows) -> "pl.DataFrame":
    """Rows as a polars table. A column with no value at all is taken to be a numeric one."""
    import polars as pl

    table = pl.DataFrame(rows, infer_schema_length=None)
    return table.cast({pl.Null: pl.Float64})


class Cost(Public):
    """The price of a release. On a budget with a delta, `rho` is what the ledger adds up."""

    epsilon: float
    delta: float | None = None
    rho: float | None = None
    noise: NoiseKind

    def in_words(self) -> str:
        delta = f", delta {self.delta:g}" if self.delta else ""
        rho = f", rho {self.rho:.4g}" if self.rho else ""
        return f"epsilon {self.epsilon:.12g}{delta}{rho}, {self.noise.capitalize()} noise"


class Result(Printed):
    """A release. The analysis fills in `notes`; the gateway stamps the other fields."""

    notes: tuple[str, ...] = ()
    dataset: str | None = None
    where: str | None = None
    complete_cases: tuple[str, ...] = ()
    """People who lack a value in one of these columns were left out."""
    cost: Cost | None = None
    receipt: str | None = None
    released_at: datetime | None = None
    data_version: int | None = None
    replay: bool = False
    practice: bool = False

    def title(self) -> str:
        """The heading when printed."""
        raise NotImplementedError

    def rows(self) -> list[dict[str, object]]:
        """The main table, which is printed and exported."""
        raise NotImplementedError

    def estimator(self) -> str:
        """The start of the methods sentence: the estimator, its tie rule and its grid."""
        raise NotImplementedError

    def hiding_below(self, count: int) -> Self:
        """This result without the cells whose noisy count is under a policy's threshold."""
        return self

    def finding(self) -> str:
        """A sentence printed under the heading."""
        return ""

    def tables(self) -> dict[str, display.Rows]:
        """The printed tables, by caption."""
        return {"": self.rows()}

    @property
    def summary(self) -> "pl.DataFrame":
        """The main table."""
        return frame(self.rows())

    def to_json(self) -> str:
        """The whole release. `model_validate_json` reads it back."""
        return self.model_dump_json(indent=2)

    def to_csv(self, path: str | Path | None = None) -> str | None:
        """Write the main table to `path`, or return it as text if there is none."""
        mark = {"practice": PRACTICE_MARK} if self.practice else {}
        text = display.csv_text([row | mark for row in self.rows()])
        if path is None:
            return text
        Path(path).write_text(text, encoding="utf-8", newline="")
        return None

    def methods(self) -> str:
        """A sentence for a paper's methods section."""
        parts = [self.estimator(), *self._cohort()]
        if self.cost and self.practice:
            parts.append(f"noise as for {self.cost.in_words()}")
        elif self.cost:
            parts.append(
                "released under differential privacy for adding or removing one person "
                f"({self.cost.in_words()})"
            )
        if self.receipt:
            parts.append(f"receipt {self.receipt}")
        sentence = display.printable("; ".join(parts)) + "."
        return f"{PRACTICE_MARK}. {sentence}" if self.practice else sentence

    def caption(self) -> str:
        """The line under a figure, which says where it came from."""
        source = [f"{self.dataset}"] if self.dataset else []
        source += [f"where {self.where}"] if self.where else []
        source += [f"differentially private: {self.cost.in_words()}"] if self.cost else []
        return "; ".join(source)

    def _cohort(self) -> list[str]:
        parts = []
        if self.dataset:
            version = "" if self.data_version is None else f" (data version {self.data_version})"
            parts.append(f"dataset {self.dataset}{version}")
        if self.where:
            parts.append(f"people with {self.where}")
        if self.complete_cases:
            parts.append(f"complete cases for {', '.join(self.complete_cases)}")
        return parts

    def _footer(self) -> list[str]:
        cohort = "; ".join(self._cohort())
        lines = [cohort[:1].upper() + cohort[1:]] if cohort else []
        if self.replay:
            when = f" of {display.moment(self.released_at)}" if self.released_at else ""
            lines.append(f"Replay of the stored release{when}; nothing was charged this time")
        if self.cost:
            label = "Would cost" if self.practice else "First cost" if self.replay else "Cost"
            lines.append(f"{label}: {self.cost.in_words()}")
        if self.receipt:
            lines.append(f"Receipt: {self.receipt}")
        return lines

    def _report(self) -> display.Report:
        warning = PRACTICE_MARK if self.practice else ""
        return display.Report(
            warning, self.title(), self.finding(), self.tables(), self.notes, self._footer()
        )


class TestResult(Result):
    """A test's outcome and its noisy statistic, and no other noisy value."""

    __test__ = False

    test: str
    method: str
    reject: bool
    statistic: float
    threshold: float
    p_value: float | None
    alpha: float | None
    ties: str
    grid: str
    """How time was binned, in words that depend on public values alone."""
    null_hypothesis: str | None = None
    """In words that depend on the request alone, such as "equal hazards in all groups"."""

    def title(self) -> str:
        return self.test

    def finding(self) -> str:
        null = "the null hypothesis" + (
            f" ({self.null_hypothesis})" if self.null_hypothesis else ""
        )
        if self.alpha is None:
            if self.reject:
                return f"The test chose the alternative over {null}."
            return f"The test chose {null} over the alternative."
        if self.reject:
            return f"The test rejected {null} at level {self.alpha:g}."
        return f"The test did not reject {null} at level {self.alpha:g}."

    def tables(self) -> dict[str, display.Rows]:
        return {"": [{k: v for k, v in row.items() if v is not None} for row in self.rows()]}

    def rows(self) -> list[dict[str, object]]:
        return [self.model_dump(include={"reject", "statistic", "threshold", "p_value", "alpha"})]

    def estimator(self) -> str:
        return f"{self.test} ({self.method} method; ties: {self.ties}; grid: {self.grid})"
