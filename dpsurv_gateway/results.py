"""What every result holds."""

from datetime import datetime
from typing import Self

from dpsurv_gateway.privacy import NoiseKind
from dpsurv_gateway.schema import Public


class Cost(Public):
    """The price of a release. On a budget with a delta, `rho` is what the ledger adds up."""

    epsilon: float
    delta: float | None = None
    rho: float | None = None
    noise: NoiseKind


class Result(Public):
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

    def title(self) -> str:
        return self.test

    def rows(self) -> list[dict[str, object]]:
        return [self.model_dump(include={"reject", "statistic", "threshold", "p_value", "alpha"})]

    def estimator(self) -> str:
        return f"{self.test} ({self.method} method; ties: {self.ties}; grid: {self.grid})"
