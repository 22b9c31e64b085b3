"""The bounded sum: the one transformation behind every `method="bounded"` release."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from opendp.domains import atom_domain, vector_domain
from opendp.metrics import l1_distance, l2_distance
from opendp.mod import Domain, Metric, Transformation, _PartialConstructor
from opendp.transformations import make_user_transformation

from dpsurv_gateway.arrays import Floats, Integers
from dpsurv_gateway.chains.cohort import Cohort, People, schema_of

# The norm bound, in lattice steps. Its square and a chunk's total are whole numbers below 2^53,
# so float64 holds them exactly.
LATTICE = 2**24
# People at a time: large enough to hide Python's overhead, small enough to stay in the cache.
CHUNK = 2**14
_CHUNK_VALUES = 2**19
# Shrinking by this keeps rounding from carrying an honest vector over the bound.
_INSIDE = 1 - 2.0**-40
_THREADS = min(os.cpu_count() or 1, 8)


class Block(NamedTuple):
    """One stretch of the summed vector, for a chunk of people.

    `values` is (width, people). Person i adds column i at `start[i]` and the positions after it,
    or at 0 if `start` is None. No position gets two of one person's values, so the norm of a
    person's values over all blocks is the norm of their vector.
    """

    values: Floats
    start: Integers | None = None


@dataclass(frozen=True)
class Summand:
    """Each person's vector: blocks of the public `sizes`, shrunk if need be to a norm of `bound`.

    `blocks` may use public and already noisy values. It must work element-wise, so that a person's
    values depend on their own row alone, and must not raise. The values themselves may be anything.
    """

    blocks: Callable[[People], Sequence[Block]]
    sizes: tuple[int, ...]
    bound: float = 1.0
    width: int = 1
    """About how many values a person has. Wide summands are taken in smaller chunks."""

    @property
    def step(self) -> float:
        """The size of one lattice step."""
        return self.bound / LATTICE


def make_bounded_sum(
    input_domain: Domain, input_metric: Metric, summand: Summand, norm: Literal[1, 2]
) -> Transformation:
    """Sum each included person's vector, in whole steps of `summand.step`.

    Stability: cohorts that differ by d people give sums at most d * LATTICE apart in the `norm`.
    A person's vector is a function of their row, and is zeroed unless it is whole and its exact
    norm is at most LATTICE. The sum is exact, so neighbours' sums differ by one such vector.
    """
    schema = schema_of(input_domain, input_metric)
    if schema.max_people * LATTICE >= 2**62 or not 0 < summand.bound < np.inf:
        raise ValueError("the bound must be positive and finite, and max_people below 2^38")
    return make_user_transformation(
        input_domain,
        input_metric,
        *_lattice_space(sum(summand.sizes), norm),
        lambda cohort: lattice_total(cohort, summand, norm),
        lambda d_in: d_in * (LATTICE if norm == 1 else float(LATTICE)),
    )


def then_bounded_sum(summand: Summand, norm: Literal[1, 2]) -> _PartialConstructor:
    """`make_bounded_sum`, for chaining with `>>`."""
    return _PartialConstructor(
        lambda domain, metric: make_bounded_sum(domain, metric, summand, norm)
    )


def lattice_total(cohort: Cohort, summand: Summand, norm: Literal[1, 2]) -> NDArray[np.int64]:
    """The function of `make_bounded_sum`. Its value is exact, and so private."""
    zero = np.zeros(sum(summand.sizes), np.int64)
    if tally := cohort.tally:
        copies = np.split(tally.copies, range(CHUNK, len(tally.copies), CHUNK))
        parts = zip(tally.rows.chunks(CHUNK), copies, strict=True)
        return sum((_chunk_total(rows, summand, norm, times) for rows, times in parts), zero)
    chunks = list(cohort.people.chunks(min(CHUNK, _CHUNK_VALUES // summand.width)))
    if len(chunks) < 2 * _THREADS:
        return sum((_chunk_total(chunk, summand, norm) for chunk in chunks), zero)
    with ThreadPoolExecutor(_THREADS) as pool:
        return sum(pool.map(lambda chunk: _chunk_total(chunk, summand, norm), chunks), zero)


@lru_cache(maxsize=256)
def _lattice_space(size: int, norm: Literal[1, 2]) -> tuple[Domain, Metric]:
    metric = l1_distance(T="i64") if norm == 1 else l2_distance(T="f64")
    return vector_domain(atom_domain(T="i64"), size=size), metric


def _chunk_total(
    people: People, summand: Summand, norm: Literal[1, 2], copies: Floats | None = None
) -> NDArray[np.int64]:
    # A floating-point warning would tell of someone's values.
    with np.errstate(all="ignore"):
        blocks = summand.blocks(people)
        steps = np.concatenate([block.values for block in blocks], dtype=np.float64)
        length = _power_sum(steps, norm) ** (1 / norm)
        steps *= people.included * (LATTICE * _INSIDE / np.maximum(length, summand.bound))
        np.trunc(steps, out=steps)
        # The check that the proof rests on. It is exact, and false for NaN and infinity.
        steps[:, ~(_power_sum(steps, norm) <= LATTICE**norm)] = 0
        if copies is not None:
            steps[:, : len(copies)] *= copies
        widths = np.cumsum([len(block.values) for block in blocks])
        parts = zip(np.split(steps, widths[:-1]), blocks, summand.sizes, strict=True)
        return np.concatenate([_place(rows, block.start, size) for rows, block, size in parts])


def _power_sum(columns: Floats, norm: Literal[1, 2]) -> Floats:
    """Each column's norm, raised to the power `norm`."""
    total: Floats = (
        np.abs(columns).sum(axis=0) if norm == 1 else np.einsum("ij,ij->j", columns, columns)
    )
    return total


def _place(rows: Floats, start: Integers | None, size: int) -> NDArray[np.int64]:
    total = np.zeros(size)
    if start is None:
        total[: len(rows)] = rows.sum(axis=1)
    else:
        positions = size - len(rows) + 1
        start = np.clip(start.astype(np.intp, copy=False), 0, positions - 1)
        for offset, row in enumerate(rows):
            total[offset : offset + positions] += np.bincount(start, row, positions)
    return total.astype(np.int64)
