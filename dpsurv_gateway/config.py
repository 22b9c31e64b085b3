"""`dpsurv.toml`: the ledger, the policies, the datasets and the server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr, ValidationError, field_validator

import policies
from dpsurv_gateway.analyses import CATALOG
from dpsurv_gateway.errors import InvalidConfiguration, NotFound, quoted, unknown
from dpsurv_gateway.registry.address import from_environment, parse_url, resolved
from dpsurv_gateway.registry.definition import DatasetConfig as DatasetConfig
from dpsurv_gateway.registry.rules import Declared
from dpsurv_gateway.settings import ServerSettings
from policies import Policy, PolicyError
from policies.documents import explain, read_toml

DEFAULT_LEDGER = "sqlite:///ledger.db"
# A dataset's name is part of URLs and shell commands.
DATASET_NAME = re.compile(r"\w[\w.-]{0,99}")


class _Document(Declared):
    """The file as written."""

    ledger: SecretStr | None = None
    ledger_env: str | None = None
    anchor: Path = Path("ledger.anchor")
    signing_key: Path = Path("signing.key")
    server: ServerSettings = Field(default_factory=ServerSettings)
    policies: dict[str, Any] = Field({})
    datasets: dict[str, DatasetConfig] = Field({})

    @field_validator("policies")
    @classmethod
    def _tables_or_paths(cls, defined: dict[str, Any]) -> dict[str, Any]:
        for name, source in defined.items():
            if not isinstance(source, dict | str):
                raise ValueError(f"{quoted(name)} must be a table of rules or a file's path")
        return defined

    @field_validator("datasets")
    @classmethod
    def _plain_names(cls, datasets: dict[str, DatasetConfig]) -> dict[str, DatasetConfig]:
        for name in datasets:
            if not DATASET_NAME.fullmatch(name):
                raise ValueError(f"name {quoted(name)} with up to 100 letters, digits, _, - or .")
        return datasets


@dataclass(frozen=True)
class Config:
    """A valid configuration, with every path absolute and every policy resolved."""

    path: Path
    ledger: str = field(repr=False)
    anchor: Path
    signing_key: Path
    server: ServerSettings
    datasets: dict[str, DatasetConfig]
    _policies: Mapping[str, Policy]

    def dataset(self, name: str) -> DatasetConfig:
        if name not in self.datasets:
            raise NotFound(unknown("dataset", name, self.datasets))
        return self.datasets[name]

    def policy_of(self, dataset: str) -> Policy:
        return self._policies[self.dataset(dataset).policy]


def load_config(path: str | Path) -> Config:
    """Read and validate a configuration. No database is opened."""
    path = Path(path).absolute()
    if not path.exists():
        raise InvalidConfiguration(
            f"there is no configuration at {path}; name another with --config, or draft one with "
            "`dpsurv init URL --table TABLE`"
        )
    try:
        written = read_toml(path)
    except PolicyError as error:
        raise InvalidConfiguration(str(error)) from None
    base = path.parent
    try:
        document = _Document.model_validate(written, context={"base": base})
        return Config(
            path=path,
            ledger=_ledger_url(document, base),
            anchor=resolved(document.anchor, base),
            signing_key=resolved(document.signing_key, base),
            server=document.server,
            datasets=document.datasets,
            _policies=_resolve_policies(document, base),
        )
    except ValidationError as error:
        mistakes = explain(error, _Document)
    except (InvalidConfiguration, PolicyError) as error:
        mistakes = str(error)
    raise InvalidConfiguration("\n".join(f"{path}: {line}" for line in mistakes.splitlines()))


def _ledger_url(document: _Document, base: Path) -> str:
    if document.ledger is not None and document.ledger_env is not None:
        raise InvalidConfiguration("give either ledger or ledger_env, not both")
    text = DEFAULT_LEDGER if document.ledger is None else document.ledger.get_secret_value()
    try:
        if document.ledger_env is not None:
            text = from_environment(document.ledger_env)
        url = parse_url(text, base)
    except InvalidConfiguration as error:
        key = "ledger" if document.ledger_env is None else "ledger_env"
        raise InvalidConfiguration(f"{key}: {error}") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise InvalidConfiguration("ledger: must be a SQLite or a PostgreSQL URL")
    for name, dataset in document.datasets.items():
        on_file = dataset.url and dataset.address().backend == "sqlite"
        if on_file and dataset.address().url.database == url.database:
            raise InvalidConfiguration(
                f"ledger: auditors read it, so it cannot share a file with the dataset {name}"
            )
    return url.render_as_string(hide_password=False)


def _resolve_policies(document: _Document, base: Path) -> dict[str, Policy]:
    defined = document.policies
    found = {name: policies.resolve(name, defined, base) for name in defined}
    for name, dataset in document.datasets.items():
        try:
            if dataset.policy not in found:
                found[dataset.policy] = policies.resolve(dataset.policy, defined, base)
        except PolicyError as error:
            raise InvalidConfiguration(f"datasets.{name}.policy: {error}") from None
    for name, policy in found.items():
        _check_names(policy, [d for d in document.datasets.values() if d.policy == name])
    return found


def _check_names(policy: Policy, datasets: list[DatasetConfig]) -> None:
    """A misspelt name in a policy would quietly forbid what the steward meant to allow."""
    rules = [("analyses", "analysis", policy.analyses, list(CATALOG))]
    if datasets:
        declared = list(dict.fromkeys(name for dataset in datasets for name in dataset.columns))
        rules.append(("covariates", "column", policy.covariates or (), declared))
        rules.append(("filter_columns", "column", policy.filter_columns or (), declared))
    for key, kind, names, known in rules:
        for name in names:
            if name not in known:
                raise InvalidConfiguration(
                    f"policies.{policy.name}.{key}: {unknown(kind, name, known)}"
                )
