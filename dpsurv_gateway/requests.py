"""What every request holds, whichever analysis it asks for and whichever front it came by."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    WithJsonSchema,
)

from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.privacy import NoiseKind
from dpsurv_gateway.schema import Public, Schema
from dpsurv_gateway.terms import MAX_TERMS
from policies.documents import explain

MIN_EPSILON, MAX_EPSILON = Decimal("0.0001"), Decimal(1_000_000)
MAX_WHERE_LENGTH = 10_000
# Finer digits are the residue of float arithmetic: 0.1 + 0.2 is charged as 0.3.
_EPSILON_DIGITS = 12

M = TypeVar("M", bound=BaseModel)


def _plain(epsilon: Decimal) -> Decimal:
    return Decimal(f"{round(epsilon, _EPSILON_DIGITS).normalize():f}")


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


Epsilon: TypeAlias = Annotated[
    Decimal,
    Field(ge=MIN_EPSILON, le=MAX_EPSILON, allow_inf_nan=False),
    AfterValidator(_plain),
    WithJsonSchema(
        {"type": "number", "minimum": float(MIN_EPSILON), "maximum": float(MAX_EPSILON)},
        mode="validation",
    ),
]
Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=500)]
Names: TypeAlias = Annotated[
    tuple[Name, ...], Field(max_length=MAX_TERMS), BeforeValidator(_listed)
]
Finite: TypeAlias = Annotated[float, Field(allow_inf_nan=False)]
Alpha: TypeAlias = Annotated[float, Field(ge=0.001, le=0.2)]
Method: TypeAlias = Literal["bounded", "exact"]


class Request(Public):
    """The fields that every analysis takes."""

    positional: ClassVar[tuple[str, ...]] = ()
    """The fields that Python and the shell take without a name, in order."""
    complete_cases: ClassVar[bool] = True
    """Whether people who lack a value in one of `columns` are left out."""
    narrows: ClassVar[bool] = True
    """Whether the analysis sees only the levels and bounds that its filter leaves."""

    epsilon: Epsilon = Field(description="The privacy loss to spend.")
    noise: NoiseKind | None = Field(
        None, description="By default Gaussian on a budget with a delta, otherwise Laplace."
    )
    where: str | None = Field(
        None, max_length=MAX_WHERE_LENGTH, description="A cohort filter, such as: age >= 50"
    )
    fresh: bool = Field(False, description="Pay for a new draw even if a release is stored.")
    purpose: str | None = Field(None, max_length=2000, description="Why, for the ledger.")
    project: Name | None = Field(None, description="The project whose allowance pays.")
    idempotency_key: Name | None = Field(
        None, description="Sending a request again under the same key never pays twice."
    )

    def columns(self, schema: Schema) -> Iterable[str]:
        """The columns that the analysis reads. Raises `InvalidRequest` if it cannot be run."""
        raise NotImplementedError

    def seconds(self, schema: Schema) -> float:
        """A generous time for the measurement on a full registry, from public values alone."""
        return 0.05 + 0.2 * schema.max_people / 1e6

    def tallies(self) -> bool:
        """Whether its rounds may read a tally of the complete cases in place of the people."""
        return False

    def question(self) -> dict[str, Any]:
        """What is asked, without who asks or how. Equal questions share a stored release."""
        return self.model_dump(
            mode="json", exclude={"fresh", "purpose", "project", "idempotency_key"}
        )


def validated(model: type[M], arguments: Mapping[str, Any]) -> M:
    """`arguments` as a `model`, or an `InvalidRequest` that names each mistake."""
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        raise InvalidRequest(explain(error, model, "argument")) from None
