"""The two-sample test on noisy life tables: the largest gap between two cumulative hazards.

The gap up to each time is weighted as in the log-rank test, by n1 n2 / (n1 + n2). It is zero at
all times only if the hazards are equal, and it stays steady where one group has few at risk.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.estimation.contrasts import MIN_VARIANCE, observed_less_expected
from dpsurv_gateway.estimation.logrank import GRID, TIES
from dpsurv_gateway.estimation.risk_table import Risks
from dpsurv_gateway.results import TestResult

# A standardised gap is scaled by this power of its share of the final variance. At 0 the first few
# events would decide the test; at 0.5 it would miss early differences.
EARLY_DISCOUNT = 0.25
# More looks find a briefer difference, and make the null take longer to simulate.
MAX_LOOKS = 64
# Simulation moves a level of 5% by about 0.15 points.
_DRAWS = 20_000
# With fewer draws beyond a statistic, the union bound is a better p-value than their count.
_FEW_DRAWS = 10


def two_sample_result(releases: Sequence[Risks], alpha: float) -> TestResult:
    """Compare two groups, from one release that holds both or from one release each."""
    bins = releases[0].events.shape[-1]
    looks = np.unique(np.linspace(bins, 0, MAX_LOOKS, endpoint=False).round().clip(1))
    weights = np.zeros((len(looks), 2, bins))
    weights[:, 1] = np.arange(bins) < looks[:, None]
    gaps = observed_less_expected(releases, 1, weights)

    covariance = gaps.covariance
    variance = np.maximum(covariance.diagonal(), MIN_VARIANCE)
    np.fill_diagonal(covariance, variance)
    discount = (variance / variance.max()) ** EARLY_DISCOUNT
    scale = discount / np.sqrt(variance)
    statistic = float(np.abs(gaps.value * scale).max())

    spread = scale * np.sqrt(gaps.inflation)
    null = _largest_gaps(covariance * np.outer(spread, spread))
    # Laplace noise has heavier tails than that normal null, so it is read on the scale of a t.
    degrees = gaps.tail_degrees(np.eye(len(looks))[-1:] / np.sqrt(variance[-1]))
    t_scale = np.sqrt((degrees - 2) / degrees)
    as_normal = -ndtri(stdtr(degrees, -statistic / t_scale))
    beyond = int((null >= as_normal).sum())
    p_value = (beyond + 1) / (_DRAWS + 1)
    if beyond < _FEW_DRAWS:
        p_value = min(p_value, float(2 * ndtr(-as_normal / (spread * np.sqrt(variance))).sum()))
    rank = _DRAWS - int(alpha * (_DRAWS + 1))
    threshold = float(-t_scale * stdtrit(degrees, ndtr(-np.partition(null, rank)[rank])))
    return TestResult(
        test="Two-sample cumulative-hazard test",
        method="bounded",
        reject=statistic > threshold,
        statistic=statistic,
        threshold=threshold,
        p_value=p_value,
        alpha=alpha,
        ties=TIES,
        grid=GRID,
        null_hypothesis="equal cumulative hazards at all times",
        notes=gaps.notes(),
    )


def _largest_gaps(covariance: Floats) -> Floats:
    """Draws of the largest absolute value in a normal vector."""
    variances, axes = np.linalg.eigh(covariance)
    # The symmetric root, unlike the eigenvectors, moves smoothly with the covariance.
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    largest = np.abs(root.astype(np.float32) @ _normals(len(root))).max(axis=0)
    return np.asarray(largest, np.float64)


@lru_cache(maxsize=8)
def _normals(rows: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((rows, _DRAWS), np.float32)
