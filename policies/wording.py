"""How a message quotes what someone typed, and suggests what they meant."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_QUOTED = 60


def quoted(text: object) -> str:
    """Users' text for a message: short, in quotes, with control characters escaped."""
    shown = str(text)
    return repr(shown if len(shown) <= MAX_QUOTED else shown[:MAX_QUOTED] + "...")


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names)) or "none"


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, with the nearest valid name or else all of them."""
    names = list(known)
    by_fold = {candidate.casefold(): candidate for candidate in names}
    nearest = get_close_matches(name[:MAX_QUOTED].casefold(), by_fold, n=1)
    if nearest:
        return f"unknown {kind} {quoted(name)}; did you mean {quoted(by_fold[nearest[0]])}?"
    return f"unknown {kind} {quoted(name)}; choose from: {listed(names)}"
