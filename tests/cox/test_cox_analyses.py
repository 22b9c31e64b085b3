"""`cox` and the two Cox tests, through OpenDP, against statsmodels and against a known truth."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg

from benchmarks.cox_accuracy import ordinary_fit
from benchmarks.scenarios import ARM_TERM, DELTA, Cell
from dpsurv_gateway.analyses.cox import CoxResult
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import COMPETING, EVENT, Category, Number, Schema
from tests.real_data import NAMES, real_set

HUGE = 1_000_000
SCHEMA = Schema(
    max_people=10_000,
    horizon=10,
    columns={
        "age": Number(bounds=(20, 100)),
        "size": Number(bounds=(1, 200)),
        "stage": Category(levels=("I", "II", "III")),
        "site": Category(levels=("a", "b")),
    },
)


@cache
def patients(n=3_000, delayed=False):
    rng = np.random.default_rng(3)
    site, stage = rng.integers(2, size=n), rng.integers(3, size=n)
    age, size = rng.uniform(30, 80, n) + 10 * site, np.exp(rng.uniform(1, 5, n))
    risk = 0.03 * np.exp(0.03 * (age - 60) + 0.2 * np.log(size) + 0.3 * stage + site)
    death, censor = (rng.standard_exponential(n) / risk) ** (1 - 0.3 * site), rng.uniform(0, 14, n)
    status = np.where(death <= censor, np.where(rng.random(n) < 0.8, EVENT, COMPETING), 0)
    columns = {"age": age, "size": size, "stage": stage, "site": site}
    entry = rng.uniform(0, 2, n) if delayed else None
    return People.from_arrays(SCHEMA, np.minimum(death, censor), status, columns, entry)


def reference(people, columns, **options):
    kept = people.included
    options = {name: values[kept] for name, values in options.items()}
    x = np.column_stack(columns).astype(float)[kept]
    return PHReg(people.time[kept], x, people.status[kept] == EVENT, **options)


def field(result, name):
    return np.array([getattr(coefficient, name) for coefficient in result.coefficients], float)


def score_statistic(model, beta):
    score = model.score(beta)
    return score @ np.linalg.solve(-model.hessian(beta), score)


@pytest.mark.parametrize("name", NAMES)
def test_cox_tends_to_the_ordinary_fit_on_real_data(name):
    real, (beta, se) = real_set(name), ordinary_fit(name)
    result = sandbox(real.schema, real.people).cox(list(real.schema.columns), epsilon=HUGE)
    assert result.converged
    assert np.abs((field(result, "coef") - beta) / se).max() < 0.2
    np.testing.assert_allclose(field(result, "se"), se, rtol=0.1)


def test_transforms_strata_delayed_entry_and_competing_events_match_statsmodels():
    people = patients(delayed=True)
    age, size, stage, site = people.columns.values()
    columns = [age >= 50, np.log(size), stage == 1, stage == 2]
    fit = reference(people, columns, strata=site, entry=people.entry).fit()
    dataset = sandbox(SCHEMA.model_copy(update={"delayed_entry": True}), people)
    terms = ["bands(age, 50)", "log(size)", "stage"]
    result = dataset.cox(terms, strata="site", level=0.9, epsilon=HUGE)

    names = ["bands(age, 50)[>=50]", "log(size)", "stage[II]", "stage[III]"]
    assert result.summary["term"].to_list() == names
    assert np.abs((field(result, "coef") - fit.params) / fit.bse).max() < 0.2
    widths = np.log(field(result, "upper") / field(result, "lower"))
    np.testing.assert_allclose(widths, 2 * stats.norm.isf(0.05) * fit.bse, rtol=0.03)
    wald = fit.params[2:] @ np.linalg.solve(fit.cov_params()[2:, 2:], fit.params[2:])
    joint = result.joint_tests[-1]
    assert (joint.variable, joint.df) == ("stage", 2)
    assert joint.statistic == pytest.approx(wald, rel=0.06)
    assert "Joint tests" in str(result)
    assert CoxResult.model_validate_json(result.to_json()) == result


def test_the_tests_tend_to_the_ordinary_statistics():
    people = patients()
    age, _, stage, _ = people.columns.values()
    model, dataset = reference(people, [age - 60, stage == 2]), sandbox(SCHEMA, people)
    beta0, beta1 = {"age": 0.0, "stage[III]": 0.1}, {"stage[III]": 0.6, "age": 0.05}

    score = dataset.score_test(beta0=beta0, epsilon=HUGE)
    assert score.statistic == pytest.approx(score_statistic(model, np.array([0, 0.1])), rel=0.03)
    assert score.threshold == pytest.approx(stats.chi2.isf(0.05, 2), rel=0.01)
    ratio = model.loglike(np.array([0.05, 0.6])) - model.loglike(np.array([0, 0.1]))
    for alpha in (None, 0.05):
        test = dataset.likelihood_ratio_test(beta0=beta0, beta1=beta1, alpha=alpha, epsilon=HUGE)
        assert test.statistic == pytest.approx(ratio, rel=0.02)
        assert test.reject

    adjusted = dataset.score_test(beta0={"stage[III]": 0}, adjust="age", epsilon=HUGE)
    restricted = np.append(reference(people, [age - 60]).fit().params, 0)
    assert adjusted.statistic == pytest.approx(score_statistic(model, restricted), rel=0.05)


def test_adjusting_removes_the_crude_effect_of_hormone_therapy():
    real = real_set("rotterdam")
    test = sandbox(real.schema, real.people).score_test
    assert test(beta0={"hormone": 0}, epsilon=HUGE).reject
    assert not test(beta0={"hormone": 0}, adjust=["age", "nodes", "large"], epsilon=HUGE).reject


@pytest.mark.parametrize("delta", [None, DELTA])
def test_at_epsilon_one_the_analyses_are_valid_and_find_an_effect(delta):
    """Each limit is passed by chance less than once in ten million."""
    cell, rng, runs = Cell("", 3_000, 1, far=True, terms=2), np.random.default_rng(), 30
    wrong = cell.beta | {ARM_TERM: 0.3}
    false_alarms = misses = uncovered = 0
    for _ in range(runs):
        dataset = sandbox(cell.schema, cell.draw(rng), delta)
        false_alarms += dataset.score_test(beta0=cell.beta, epsilon=1).reject
        misses += dataset.likelihood_ratio_test(beta0=cell.beta, beta1=wrong, epsilon=1).reject
        misses += not dataset.score_test(beta0=wrong, epsilon=1).reject
        arm = dataset.cox(["arm", "x1"], epsilon=1).coefficients[0]
        uncovered += arm.se is None or arm.se > 0.4 or not arm.lower < np.e < arm.upper
    assert max(false_alarms, misses, uncovered) <= 12


DEGENERATE = {
    "nobody": lambda people: People.from_arrays(SCHEMA, [], [], dict.fromkeys(SCHEMA.columns, ())),
    "nobody matches": lambda people: people.restricted(people.time < 0),
    "no events": lambda people: replace(people, status=0 * people.status),
    "all at time 0": lambda people: replace(people, time=0 * people.time),
}


@pytest.mark.parametrize("epsilon", [0.0001, 1, HUGE])
@pytest.mark.parametrize("case", DEGENERATE)
def test_a_degenerate_cohort_gets_an_ordinary_answer(case, epsilon):
    dataset = sandbox(SCHEMA, DEGENERATE[case](patients(300)))
    beta0, beta1 = {"age": 5.0, "stage": 0}, {"age": 0.0, "stage": 1}
    results = [
        dataset.cox(["age", "stage"], strata="site", epsilon=epsilon),
        dataset.score_test(beta0=beta0, adjust="size", epsilon=epsilon),
        dataset.likelihood_ratio_test(beta0=beta0, beta1=beta1, alpha=0.05, epsilon=epsilon),
    ]
    for result in results:
        assert json.loads(json.dumps(result.model_dump(mode="json"), allow_nan=False))
        assert type(result).model_validate_json(result.to_json()) == result
    if epsilon == HUGE and case != "all at time 0":
        assert not results[0].converged
        assert "unbounded" in results[0].notes[0]


@pytest.mark.parametrize(
    ("column", "values", "undetermined"),
    [
        ("size", lambda columns: np.full_like(columns["size"], 30.0), ["size"]),
        ("size", lambda columns: 2 * columns["age"], ["age", "size"]),
        ("stage", lambda columns: columns["stage"].clip(0, 1), ["stage[III]"]),
    ],
    ids=["constant", "collinear", "empty level"],
)
def test_only_the_terms_that_the_data_cannot_determine_lose_their_interval(
    column, values, undetermined
):
    people = patients()
    people = replace(people, columns=people.columns | {column: values(people.columns)})
    result = sandbox(SCHEMA, people).cox(["site", "age", "size", "stage"], epsilon=HUGE)
    assert [c.term for c in result.coefficients if c.upper is None] == undetermined
    assert not result.converged
    assert ", ".join(undetermined) in result.notes[0]
    assert result.coefficients[0].se < 0.1
    assert result.plot().axes


def test_a_long_tail_widens_its_terms_interval_and_is_named():
    real, (beta, se) = real_set("flchain"), ordinary_fit("flchain")
    dataset = sandbox(real.schema, real.people, DELTA)
    results = [dataset.cox(list(real.schema.columns), epsilon=1) for _ in range(20)]
    kappas = [result.coefficients[2] for result in results]
    assert sum(k.lower is None or k.lower < np.exp(beta[2]) < k.upper for k in kappas) >= 8
    assert sum("tail of kappa" in "".join(result.notes) for result in results) >= 8
    assert np.nanmedian([field(result, "se")[0] for result in results]) < 2 * se[0]


@pytest.mark.parametrize(
    ("analysis", "arguments", "message"),
    [
        ("cox", {"terms": []}, "no terms"),
        ("cox", {"terms": ["agee"]}, "did you mean 'age'"),
        ("cox", {"terms": ["stage"], "strata": ["stage"]}, "both a term and a stratum"),
        ("cox", {"terms": ["stage"], "strata": ["age"]}, "cannot form groups"),
        ("cox", {"terms": ["age"], "level": 95}, "level"),
        ("score_test", {"beta0": {}}, "beta0"),
        ("score_test", {"beta0": {"age": float("nan")}}, "finite"),
        ("score_test", {"beta0": {"age": 1e300}}, "log hazard ratio per unit"),
        ("score_test", {"beta0": {"age": 0}, "adjust": ["age"]}, "named twice"),
        ("score_test", {"beta0": {"age": 0}, "adjust": "size", "method": "exact"}, "cannot adjust"),
        ("likelihood_ratio_test", {"beta0": {"age": 0}, "beta1": {"size": 1}}, "same terms"),
        ("likelihood_ratio_test", {"beta0": {"age": 0}, "beta1": {"age": 0}}, "are the same"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(analysis, arguments, message):
    with pytest.raises(InvalidRequest, match=message):
        getattr(sandbox(SCHEMA, patients(300)), analysis)(epsilon=1, **arguments)


def test_too_many_strata_are_refused():
    strata = [f"bands({name}, {', '.join(map(str, range(30, 50)))})" for name in ("age", "size")]
    with pytest.raises(InvalidRequest, match="441 groups"):
        sandbox(SCHEMA, patients(300)).cox("stage", strata=strata, epsilon=1)


def test_the_exact_method_reads_coefficients_by_name():
    test = sandbox(SCHEMA, patients()).likelihood_ratio_test
    arguments = {"beta0": {"age": 0.0, "site": 0.1}, "beta1": {"site": 0.5, "age": 0.01}}
    exact = test(**arguments, method="exact", epsilon=HUGE)
    assert exact.method == "exact"
    assert exact.statistic == pytest.approx(test(**arguments, epsilon=HUGE).statistic, rel=0.02)
