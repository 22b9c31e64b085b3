"""The Cox likelihood-ratio and score tests on the classical statistics: `method="exact"`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dpsurv_gateway.chains.exact_cox import (
    CoxModel,
    make_information_trace,
    make_log_likelihood_ratio,
    make_score_norm,
)
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.exact_null import (
    DRAWS,
    draw_noise,
    draw_nonnegative,
    generator_for,
    likelihood_ratio_verdict,
    simulated_verdict,
)
from dpsurv_gateway.privacy import Noise, Privacy
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import Term

# The trace's share of the budget trades a surer threshold against noise in the statistic.
TRACE_SHARE = 0.1
# Noise scales added to the trace. Averaging over its noise alone lets the level reach 1.15 alpha.
TRACE_MARGIN = 0.4
# From about here the noise is ten times that at beta = 0, and the result says why.
NOTED_HAZARD_RATIO = 20


def prepare_likelihood_ratio(
    terms: Sequence[Term],
    beta0: Sequence[float],
    beta1: Sequence[float],
    alpha: float | None,
    schema: Schema,
    privacy: Privacy,
) -> Callable[[Rounds], TestResult]:
    """Choose `beta1` if the noisy log ratio is positive or, given `alpha`, test at that level."""
    model = CoxModel(schema, terms)
    null, alternative = model.rescaled(beta0), model.rescaled(beta1)
    model.contrast(null, alternative)
    notes = _notes(max(model.span(null), model.span(alternative)))

    def run(rounds: Rounds) -> TestResult:
        ratio = rounds.release(make_log_likelihood_ratio(*rounds.space, terms, beta0, beta1), 1)
        statistic = float(ratio.values[0])
        threshold, p_value = (
            likelihood_ratio_verdict(statistic, ratio.noise, alpha) if alpha else (0.0, None)
        )
        return _result("Cox likelihood-ratio test", statistic, threshold, p_value, alpha, notes)

    return run


def prepare_score(
    terms: Sequence[Term], beta0: Sequence[float], alpha: float, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    """Reject `beta0` if the score's noisy norm is too large for the information's noisy trace."""
    model = CoxModel(schema, terms)
    notes = _notes(model.span(model.rescaled(beta0)))

    def run(rounds: Rounds) -> TestResult:
        trace = rounds.release(make_information_trace(*rounds.space, terms, beta0), TRACE_SHARE)
        norm = rounds.release(make_score_norm(*rounds.space, terms, beta0), 1 - TRACE_SHARE)
        statistic = float(norm.values[0])
        threshold, p_value = score_verdict(
            statistic, norm.noise, float(trace.values[0]), trace.noise, len(terms), alpha
        )
        return _result("Cox score test", statistic, threshold, p_value, alpha, notes)

    return run


def score_verdict(
    norm: float, norm_noise: Noise, trace: float, trace_noise: Noise, terms: int, alpha: float
) -> tuple[float, float]:
    """The threshold and p-value for the least favourable way to spread the trace over directions.

    Without noise that is a single direction. With noise it can be an even spread, whose norm is
    larger on average, so the ranks between are tried too.
    """
    rng = generator_for(norm)
    traces = draw_nonnegative(trace + TRACE_MARGIN * trace_noise.scale, trace_noise, rng)
    ranks = np.unique(np.minimum([1, 2, 4, terms], terms))[:, None]
    # Nested sums keep the ranks' draws alike, so their maximum adds little simulation error.
    squares = rng.chisquare(np.diff(ranks, axis=0, prepend=0), (len(ranks), DRAWS)).cumsum(axis=0)
    null = np.sqrt(traces * squares / ranks) + draw_noise(norm_noise, DRAWS, rng)
    return simulated_verdict(norm, null, alpha)


def _notes(log_hazard_ratio: float) -> tuple[str, ...]:
    if log_hazard_ratio <= math.log(NOTED_HAZARD_RATIO):
        return ()
    return (
        f"Within the declared bounds these coefficients allow a hazard ratio of "
        f"{math.exp(log_hazard_ratio):.3g} between two people. The exact method's noise grows with "
        'it, so the test has little power; method="bounded" does not pay for it.',
    )


def _result(
    test: str,
    statistic: float,
    threshold: float,
    p_value: float | None,
    alpha: float | None,
    notes: tuple[str, ...],
) -> TestResult:
    return TestResult(
        test=test,
        method="exact",
        reject=statistic > threshold,
        statistic=statistic,
        threshold=threshold,
        p_value=p_value,
        alpha=alpha,
        null_hypothesis="the coefficients are beta0",
        ties="Breslow",
        grid="none, times as recorded",
        notes=notes,
    )
