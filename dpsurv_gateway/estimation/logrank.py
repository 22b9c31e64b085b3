"""The log-rank test on noisy life tables: two or more groups, stratified, or for trend."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, fdtri

from dpsurv_gateway.estimation.contrasts import MIN_VARIANCE, Contrasts, observed_less_expected
from dpsurv_gateway.estimation.risk_table import Risks
from dpsurv_gateway.results import TestResult

TIES = "Mantel-Haenszel, within intervals"
GRID = "intervals with about equal numbers of events, set from noisy counts"


def logrank_contrasts(releases: Sequence[Risks], strata: int, trend: bool) -> Contrasts:
    """O - E for each group or, for `trend`, weighted by the groups' order."""
    groups = sum(len(release.events) for release in releases) // strata
    scores = np.arange(groups, dtype=float)[None] if trend else np.eye(groups)
    bins = releases[0].events.shape[-1]
    return observed_less_expected(releases, strata, scores[..., None].repeat(bins, axis=-1))


def logrank_result(contrasts: Contrasts, alpha: float, trend: bool, stratified: bool) -> TestResult:
    """Refer the quadratic form to a chi-square, with heavier tails if the noise is Laplace."""
    variances, axes = np.linalg.eigh(contrasts.covariance)
    # O - E adds up to zero over groups, and is zero in an empty one: no degree of freedom there.
    kept = variances > max(MIN_VARIANCE, 1e-12 * variances[-1])
    kept[-1] = True
    whiten = (axes / np.sqrt(np.maximum(variances, MIN_VARIANCE))).T[kept]
    statistic = float(((whiten @ contrasts.value) ** 2).sum())
    rank, degrees = len(whiten), contrasts.tail_degrees(whiten)
    informative = contrasts.covariance.diagonal() > MIN_VARIANCE
    inflation = contrasts.inflation[informative].mean() if informative.any() else 1
    scale = rank * inflation * (degrees - 2) / degrees
    threshold = float(scale * fdtri(rank, degrees, 1 - alpha))
    name = "Stratified log-rank test" if stratified else "Log-rank test"
    null = "no trend in hazard across the groups" if trend else "equal hazards in all groups"
    return TestResult(
        test=name + " for trend" * trend,
        method="bounded",
        reject=statistic > threshold,
        statistic=statistic,
        threshold=threshold,
        p_value=float(fdtrc(rank, degrees, statistic / scale)),
        alpha=alpha,
        ties=TIES,
        grid=GRID,
        null_hypothesis=null + ", within each stratum" * stratified,
        notes=contrasts.notes(),
    )
