"""The rules that a policy can set. A rule that is left out does not restrict."""

import hashlib
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from policies.wording import listed

Epsilon: TypeAlias = Annotated[Decimal, Field(gt=0, le=10**9)]


class Rules(BaseModel):
    """One policy document, as written."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    version: str = Field("1", coerce_numbers_to_str=True)
    extends: str | None = None
    description: str = ""
    analyses: tuple[str, ...] = ()
    methods: tuple[Literal["bounded", "exact"], ...] | None = None
    covariates: tuple[str, ...] | None = None
    filter_columns: tuple[str, ...] | None = None
    max_query_epsilon: Epsilon | None = None
    max_dataset_epsilon: Epsilon | None = None
    max_dataset_delta: Annotated[Decimal, Field(ge=0, lt=1)] | None = None
    max_analyst_epsilon: Epsilon | None = None
    analyst_period_days: int = Field(30, ge=1, le=36_500)
    approval_above_epsilon: Annotated[Decimal, Field(ge=0, le=10**9)] | None = None
    require_purpose: bool = False
    require_project: bool = False
    hide_counts_below: int | None = Field(None, ge=1)
    expires: date | None = None


class Policy(Rules):
    """The rules in force, with those of every policy that this one extends folded in."""

    name: str

    @property
    def digest(self) -> str:
        """Changes with any rule, whether or not the steward raised `version`."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]

    @property
    def label(self) -> str:
        """What the ledger records of the policy under which a request was decided."""
        return f"{self.name} v{self.version} ({self.digest})"

    def in_words(self) -> dict[str, str]:
        """Each rule in force as a sentence, under its key."""
        sentences = {
            "analyses": f"Analysts may run: {listed(self.analyses)}.",
            "methods": f"The methods allowed are: {listed(self.methods or ())}.",
            "covariates": f"An analysis may use these columns: {listed(self.covariates or ())}.",
            "filter_columns": f"A filter may use the columns: {listed(self.filter_columns or ())}.",
            "max_query_epsilon": f"One request may spend at most epsilon {self.max_query_epsilon}.",
            "max_dataset_epsilon": "All requests together may spend at most epsilon "
            f"{self.max_dataset_epsilon}, whatever the dataset's budget.",
            "max_dataset_delta": "The budget's delta may be at most "
            f"{float(self.max_dataset_delta or 0):g}.",
            "max_analyst_epsilon": f"One analyst may spend at most epsilon "
            f"{self.max_analyst_epsilon} in any {self.analyst_period_days} days.",
            "approval_above_epsilon": f"A request above epsilon {self.approval_above_epsilon} "
            "waits for a steward other than its author.",
            "require_purpose": "Each request must state its purpose.",
            "require_project": "Each request must be paid from a project's allowance.",
            "hide_counts_below": f"Noisy counts under {self.hide_counts_below} are hidden, "
            "except in a site_curve, which a test across sites needs whole.",
            "expires": f"No request is answered after {self.expires} (UTC).",
        }
        unset = [key for key, value in self if value is None or value is False]
        return {key: sentence for key, sentence in sentences.items() if key not in unset}
