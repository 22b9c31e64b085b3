"""Each person's value of a variable, computed element-wise from their own row."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from dpsurv_gateway.arrays import Floats, Integers
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.terms import Factor, Quantity, Term


def level_codes(people: People, factor: Factor) -> Integers:
    """Each person's level. A missing value reads as level 0: `People.complete_in` excludes it."""
    values = people.columns[factor.column]
    codes = np.zeros(len(people), np.intp)
    if not factor.cuts:
        np.maximum(values, 0, out=codes)
    for cut in factor.cuts:
        codes += values >= cut
    return codes


def cell_codes(people: People, factors: Sequence[Factor]) -> Integers:
    """Each person's cell in the cross of `factors`, the last factor varying fastest."""
    codes: Integers = np.zeros(len(people), np.intp)
    for factor in factors:
        codes = codes * len(factor.levels) + level_codes(people, factor)
    return codes


def design(people: People, terms: Sequence[Term]) -> Floats:
    """The (terms, people) matrix, finite and inside each term's bounds.

    A missing number reads as its lower bound: `People.complete_in` excludes it.
    """
    matrix = np.empty((len(terms), len(people)))
    codes = cache(partial(level_codes, people))
    for row, term in zip(matrix, terms, strict=True):
        variable = term.variable
        if isinstance(variable, Quantity):
            values = people.columns[variable.column]
            if variable.transform:
                values = getattr(np, variable.transform)(values)
            np.fmin(np.fmax(values, variable.bounds[0], out=row), variable.bounds[1], out=row)
        else:
            row[:] = codes(variable) == term.level
    return matrix
