"""From a policy's name to the rules in force, through every policy that it extends."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from policies.documents import PolicyError, explain, read_toml
from policies.rules import Policy, Rules
from policies.wording import quoted, unknown

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}
DEFAULT = "tests-only"

Definitions = Mapping[str, Mapping[str, Any] | Path | str]


def resolve(name: str, defined: Definitions, base: Path) -> Policy:
    """The policy called `name`: shipped, among those `defined`, or a TOML file under `base`.

    A policy's own rules replace those that it extends, key by key. One that extends nothing
    starts from no analyses and no other restriction.
    """
    for shadow in defined.keys() & SHIPPED.keys():
        raise PolicyError(f"policies.{shadow}: that name is shipped; pick another and extend it")
    in_force: dict[str, Any] = {}
    seen: list[str] = []
    link: str | None = name
    folder = base
    while link is not None:
        if link in defined:
            source, folder = defined[link], base
        elif link in SHIPPED or link.endswith(".toml"):
            source = SHIPPED.get(link, link)
        else:
            raise PolicyError(unknown("policy", link, [*defined, *SHIPPED]))
        if isinstance(source, Mapping):
            place, document = f"policies.{link}", source
        else:
            path = (folder / source).resolve()
            place, document, folder = str(path), read_toml(path), path.parent
        if place in seen:
            raise PolicyError(f"the policy {quoted(link)} extends itself: {' -> '.join(seen)}")
        try:
            rules = Rules.model_validate(document)
        except ValidationError as error:
            raise PolicyError(f"{place}: {explain(error, Rules)}") from None
        inherited = {"version", "extends", "description"} if seen else set()
        in_force = rules.model_dump(exclude_unset=True, exclude=inherited) | in_force
        seen.append(place)
        link = rules.extends
    return Policy(name=name, **in_force)
