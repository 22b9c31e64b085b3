"""Total functions from cells to numbers, days, codes and keys. What they cannot read is missing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.registry.rules import EPOCHS
from dpsurv_gateway.registry.spelling import code_of

# A year outside these is a slip or a stand-in, such as 0215 or 9999.
FIRST_YEAR, LAST_YEAR = 1800, 2199
TIME_OF_DAY = (
    r"[T :] ?([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-6][0-9](?:\.[0-9]+)?))?"
    r" ?(?i:[AP]M)? ?(?:Z|[A-Z]{3,4}|[-+][0-9:]{2,8}|[A-Za-z]+/[A-Za-z_/]+)?$"
)

_YEAR_FIRST = (
    r"^(?:([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})|([0-9]{4})([0-9]{2})([0-9]{2})(?:\.0)?)$"
)
_DECLARED_MISSING, _BLANK, _UNREADABLE = -1.0, -2.0, -3.0


class Cells(NamedTuple):
    """A column once read. `values` is NaN where a cell is blank, a missing code or unreadable."""

    values: Floats
    coded_missing: int
    unreadable: pl.Series


def as_series(array: pa.Array) -> pl.Series:
    """Doubles or text. Bytes that are not UTF-8 become escapes, so that keys stay distinct."""
    if not pa.types.is_floating(array.type):
        try:
            array = array.cast(pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            raw = array.cast(pa.large_binary()).to_pylist()
            texts = [
                cell if cell is None else cell.decode(errors="backslashreplace") for cell in raw
            ]
            return pl.Series(texts, dtype=pl.String)
    return pl.Series(array)


def codes(
    cells: pl.Series,
    meanings: Iterable[Iterable[str]],
    missing: Iterable[str],
    otherwise: int | None = None,
) -> Cells:
    """The position of the list in `meanings` that holds each cell's code."""
    positions: dict[str, float] = {"": _BLANK}
    positions |= {code_of(code): _DECLARED_MISSING for code in missing}
    positions |= {code_of(code): n for n, listed in enumerate(meanings) for code in listed}
    unlisted = _UNREADABLE if otherwise is None else otherwise
    values = _mapped(cells, positions, unlisted)
    unreadable = _where(cells, values == _UNREADABLE)
    coded_missing = int(np.count_nonzero(values == _DECLARED_MISSING))
    return Cells(np.where(values < 0, np.nan, values), coded_missing, unreadable)


def _where(cells: pl.Series, wanted: Flags) -> pl.Series:
    return cells.filter(wanted) if wanted.any() else cells.clear()


def _mapped(cells: pl.Series, positions: Mapping[str, float], unlisted: float) -> Floats:
    encoded = cells.to_arrow().dictionary_encode(null_encoding="encode")
    found = [
        positions.get(code_of(text or ""), unlisted) for text in encoded.dictionary.to_pylist()
    ]
    values: Floats = np.array(found, np.float64)[encoded.indices.to_numpy()]
    return values


def numbers(cells: pl.Series, missing: Sequence[str], decimal_comma: bool) -> Cells:
    return _read(cells, missing, lambda cells: _parse_numbers(cells, decimal_comma))


def days(cells: pl.Series, missing: Sequence[str], date_format: str | None) -> Cells:
    """Days since 1970 of each date as written. Day and month are never guessed."""

    def parse(texts: pl.Series) -> Floats:
        return parse_dates(texts, date_format).to_physical().cast(pl.Float64).to_numpy()

    return _read(cells, missing, parse)


def ranks(
    cells: pl.Series, missing: Sequence[str], date_format: str | None, decimal_comma: bool
) -> Cells:
    """Numbers as they are, and moments as YYYYMMDD plus the part of the day."""

    def parse(cells: pl.Series) -> Floats:
        if cells.dtype != pl.String:
            return _parse_numbers(cells, decimal_comma)
        # Day numbers are in order as they stand.
        date = parse_dates(cells, None if date_format in EPOCHS else date_format).dt
        day = date.year() * 10_000.0 + date.month() * 100.0 + date.day()
        if cells.str.contains(":", literal=True).any():
            clock = cells.str.strip_chars().str.extract_groups(TIME_OF_DAY).struct.unnest()
            hours, minutes, seconds = clock.cast(pl.Float64).fill_null(0).get_columns()
            day += (hours * 3600 + minutes * 60 + seconds) / 86_400
        number = _parse_numbers(cells, decimal_comma)
        moment = day.to_numpy()
        return np.where(np.isnan(moment), number, moment)

    return _read(cells, missing, parse)


def _parse_numbers(cells: pl.Series, decimal_comma: bool) -> Floats:
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars()
        if decimal_comma:
            cells = cells.str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            # SQLite and MariaDB keep a boolean as 1 or 0, and the others spell it out.
            truth = cells.str.to_lowercase().replace_strict(
                {"true": 1.0, "false": 0.0}, default=None, return_dtype=pl.Float64
            )
            numbers = numbers.fill_null(truth)
        cells = numbers
    return cells.to_numpy()


def parse_dates(cells: pl.Series, date_format: str | None) -> pl.Series:
    """Dates written year first or in `date_format`, with or without a time of day."""
    if date_format and date_format not in EPOCHS:
        return _spelled_dates(cells, date_format)
    # The slow reading only fills gaps, so no cell's date depends on whether another needed it.
    dates = _plausible(cells.str.to_date("%Y-%m-%d", strict=False))
    if dates.null_count() == cells.null_count():
        return dates
    return dates.fill_null(_spelled_dates(cells, date_format))


def _spelled_dates(cells: pl.Series, date_format: str | None) -> pl.Series:
    bare = cells.str.strip_chars().str.replace(TIME_OF_DAY, "")
    # There are few dates, and each is written many times.
    spellings = bare.unique().drop_nulls()
    iso = spellings.str.replace(_YEAR_FIRST, "${1}${4}-${2}${5}-${3}${6}")
    parsed = _plausible(iso.str.to_date("%Y-%m-%d", strict=False))
    if date_format in EPOCHS:
        serial = spellings.cast(pl.Float64, strict=False).floor().cast(pl.Int32, strict=False)
        since_1970 = (serial.cast(pl.Int64) + EPOCHS[date_format]).cast(pl.Int32, strict=False)
        parsed = _plausible(since_1970.cast(pl.Date)).fill_null(parsed)
    elif date_format:
        parsed = _plausible(spellings.str.to_date(date_format, strict=False)).fill_null(parsed)
    return bare.replace_strict(spellings, parsed, default=None, return_dtype=pl.Date)


def _plausible(dates: pl.Series) -> pl.Series:
    within = dates.is_between(pl.date(FIRST_YEAR, 1, 1), pl.date(LAST_YEAR, 12, 31))
    return pl.select(pl.when(within).then(dates)).to_series()


def _read(cells: pl.Series, missing: Sequence[str], parse: Callable[[pl.Series], Floats]) -> Cells:
    parsed = parse(cells)
    stand_ins = parse(pl.Series(missing, dtype=pl.String)) if missing else np.empty(0)
    finite = np.isfinite(parsed)
    coded: Flags = np.isin(parsed, stand_ins) & finite
    rest = codes(_where(cells, ~finite).cast(pl.String), (), missing)
    # Adding zero turns -0.0, which only some databases keep, into 0.0.
    values = np.where(finite & ~coded, parsed + 0.0, np.nan)
    return Cells(values, int(np.count_nonzero(coded)) + rest.coded_missing, rest.unreadable)


class Keys(NamedTuple):
    """A 128-bit fingerprint of each row's person, in two halves, and which rows have one."""

    high: NDArray[np.uint64]
    low: NDArray[np.uint64]
    known: Flags


def keys(parts: Sequence[pl.Series]) -> Keys:
    """A key keeps its case and leading zeros. Spaces round it, and the .0 of a float, go."""
    known = np.ones(len(parts[0]), np.bool_)
    trimmed = []
    for part in parts:
        part = part.str.strip_chars()
        if part.str.ends_with(".0").any():
            part = part.str.replace(r"^(-?[0-9]+)\.0$", "${1}")
        known &= (part.str.len_bytes() > 0).fill_null(False).to_numpy()
        trimmed.append(part)
    key = trimmed[0]
    for part in trimmed[1:]:
        # The length keeps ("1", "23") apart from ("12", "3").
        key = key.str.len_bytes().cast(pl.String) + ":" + key + part
    return Keys(key.hash(1).to_numpy(), key.hash(2).to_numpy(), known)
