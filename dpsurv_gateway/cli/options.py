"""Shell options made from a pydantic model's fields.

Values stay text until the model reads them, so a mistake is named as on every other front.
"""

from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dpsurv_gateway.errors import InvalidRequest, quoted

_MAX_CHOICES_SHOWN = 5


def shape(annotation: object) -> type:
    """Whether a field holds a `dict`, a `tuple`, a `bool`, or one value, typed as a `str`."""
    kinds = [get_origin(annotation) or annotation, *map(shape, get_args(annotation))]
    return next((kind for kind in (dict, tuple, bool) if kind in kinds), str)


def fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """A model's fields under the names that users give them."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def option(name: str, field: FieldInfo) -> Parameter:
    held, flag = shape(field.annotation), "--" + name.replace("_", "-")
    notes = [field.description or ""]
    if field.is_required():
        notes.append("Required.")
    elif field.default and held is str:
        notes.append(f"Default: {field.default}.")
    typed: Any = str
    metavar = "|".join(_choices(field.annotation)) or "VALUE"
    if held is bool:
        typed, metavar = bool, ""
        flag += f"/--no-{flag[2:]}" if field.default is None else ""
    elif held is not str:
        typed, metavar = list[str], "TERM=VALUE" if held is dict else metavar
        notes.append("Repeat it for each.")
    made = typer.Option(flag, metavar=metavar, help=" ".join(notes).strip())
    return keyword(name, Annotated[typed | None, made], None)


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation)) if len(get_args(annotation)) <= _MAX_CHOICES_SHOWN else []
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def keyword(name: str, annotation: object, default: object = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_parameters(
    command: Callable[..., None], parameters: Iterable[Parameter]
) -> Callable[..., None]:
    """Make typer see these parameters on a function that takes them as `**options`."""
    named = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters]
    command.__signature__ = Signature(named)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in named}
    return command


def given(model: type[BaseModel], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were set, as arguments for `model`."""
    return {
        name: pairs(options[name]) if shape(field.annotation) is dict else options[name]
        for name, field in fields(model).items()
        if options[name] is not None
    }


def pairs(texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        term, _, value = (part.strip() for part in text.rpartition("="))
        if not term or term in found:
            raise InvalidRequest(f"{quoted(text)}: give each term once, as in age=0.02")
        found[term] = value
    return found
