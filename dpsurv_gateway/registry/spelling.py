"""Which names a filter can spell, and when two spellings are the same code."""

import re
import unicodedata

NAME = re.compile(r"[^\W\d]\w*")
KEYWORDS = frozenset(
    ("and", "or", "not", "in", "is", "between", "missing", "null", "true", "false")
)

_DECIMAL = re.compile(r"([+-]?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
# No number that serves as a code is longer, and the pattern backtracks on a long run of zeros.
_MAX_DIGITS = 64


def is_public_name(name: str) -> bool:
    return NAME.fullmatch(name) is not None and name.casefold() not in KEYWORDS


def suggested_name(source: str) -> str:
    """A name that filters and model terms can spell: `Age at dx` becomes `age_at_dx`."""
    name = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", source).lower()))
    return name if is_public_name(name) else f"column_{name}".rstrip("_")


def folded(text: str) -> str:
    """Text without its case, its spacing and the way its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def code_of(value: object) -> str:
    """One spelling for a code, whatever its type, case and spaces.

    >>> {code_of(value) for value in (1, 1.0, "01", True, " TRUE ")}
    {'1'}
    """
    text = folded(str(value))
    number = _DECIMAL.fullmatch(text) if len(text) <= _MAX_DIGITS else None
    if number is None:
        return {"true": "1", "false": "0"}.get(text, text)
    sign, whole, fraction = number.groups()
    digits = f"{whole}.{fraction}" if fraction else whole
    return f"-{digits}" if sign == "-" and digits != "0" else digits
