"""Before noise, the exact transformations are the classical statistics."""

from dataclasses import replace

import numpy as np
import pytest
from lifelines import NelsonAalenFitter
from statsmodels.duration.hazard_regression import PHReg

from dpsurv_gateway import constructors as dp
from dpsurv_gateway.errors import InvalidRequest
from tests.real_data import NAMES, real_set


@pytest.mark.parametrize("name", NAMES)
def test_cox_statistics_equal_statsmodels(name):
    data = real_set(name)
    space, terms = dp.cohort_space(data.schema), dp.parse_terms(data.schema.columns, data.schema)
    widths = np.array([term.bounds[1] - term.bounds[0] for term in terms])
    beta0, beta1 = (np.array(b[: len(terms)]) / widths for b in ([0.2, 1, -1, 0], [-0.3, 2, 1, 1]))
    frame, cohort = data.frame, dp.Cohort(data.people)
    model = PHReg(frame.time, frame[list(data.schema.columns)], frame.event, ties="breslow")

    ratio = dp.make_log_likelihood_ratio(*space, terms, beta0, beta1)(cohort)
    assert ratio == pytest.approx(model.loglike(beta1) - model.loglike(beta0), rel=1e-9)
    norm = dp.make_score_norm(*space, terms, beta0)(cohort)
    assert norm == pytest.approx(np.linalg.norm(model.score(beta0) / widths), rel=1e-9)
    trace = dp.make_information_trace(*space, terms, beta0)(cohort)
    assert trace == pytest.approx(-np.sum(np.diag(model.hessian(beta0)) / widths**2), rel=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_trees_equal_lifelines_while_above_the_floor(name):
    data = real_set(name)
    grid, floors = np.linspace(0, data.schema.horizon / 2, 7)[1:], (3, 7)
    groups = dp.Groups((dp.parse_factor(data.treatment, data.schema),))
    trees = dp.make_hazard_tree(*dp.cohort_space(data.schema), grid, floors, 2, groups)
    for level, nodes in enumerate(np.reshape(trees(dp.Cohort(data.people)), (2, -1))):
        rows = data.frame[data.frame[data.treatment] == level]
        fit = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(rows.time, rows.event)
        increments = np.diff(fit.cumulative_hazard_at_times(grid), prepend=0)
        assert nodes / floors[level] == pytest.approx(dp.tree_nodes(6) @ increments, rel=1e-9)


SCHEMA = dp.Schema(
    max_people=200,
    horizon=10,
    columns={"x": dp.Number(bounds=(0, 2)), "site": dp.Category(levels=("a", "b", "c"))},
)
SPACE, TERMS = dp.cohort_space(SCHEMA), dp.parse_terms(["x", "site"], SCHEMA)
BUILDERS = {
    "likelihood ratio": dp.then_log_likelihood_ratio(TERMS, [0, 1, 0], [1, 0, -1]),
    "score": dp.then_score_norm(TERMS, [1, 0, -1]),
    "trace": dp.then_information_trace(TERMS, [1, 0, -1]),
    "tree": dp.then_hazard_tree([2, 5, 10], [4, 4, 9], 1, dp.Groups((TERMS[1].variable,))),
}
each_statistic = pytest.mark.parametrize("then", BUILDERS.values(), ids=BUILDERS)


def sample(rows=slice(None), size=200):
    rng = np.random.default_rng(0)
    time, status, site = rng.integers([[12], [3], [3]], size=(3, size))[:, rows]
    return dp.People.from_arrays(
        SCHEMA, time, status, {"x": 2 * rng.random(size)[rows], "site": site}
    )


def value(then, people):
    return (SPACE >> then)(dp.Cohort(people))


def test_the_floor_caps_each_increment():
    people = dp.People.from_arrays(SCHEMA, [0, 1, 2, 2, 3], [1, 1, 1, 1, 1])
    nodes = value(dp.then_hazard_tree([1, 2, 4], [4], 1), people)
    assert nodes == pytest.approx([4 / 5 + 1, 2, 1, 4 / 5 + 3, 1])


@each_statistic
def test_masked_and_incomplete_people_count_as_absent(then):
    people, kept = sample(), np.arange(200) % 3 > 0
    absent = pytest.approx(value(then, sample(kept)))
    assert value(then, people) != absent
    assert value(then, people.restricted(kept)) == absent
    no_site = people.columns | {"site": np.where(kept, people.columns["site"], -1)}
    assert value(then, replace(people, columns=no_site)) == absent


@each_statistic
def test_a_competing_event_is_a_censoring(then):
    people = sample()
    censored = np.where(people.status == dp.COMPETING, dp.CENSORED, people.status)
    assert value(then, people) == value(then, replace(people, status=censored))


@each_statistic
def test_nobody_gives_zero(then):
    for nobody in (sample(slice(0)), sample().restricted(np.zeros(200, bool))):
        assert not np.any(value(then, nobody))


@each_statistic
def test_more_people_than_the_domain_allows_are_refused(then):
    with pytest.raises(Exception, match="more rows than max_people"):
        value(then, sample(size=201))


@each_statistic
@pytest.mark.parametrize("change", [{"delayed_entry": True}, {"max_people": 10**10}])
def test_a_schema_that_breaks_the_proofs_is_refused(then, change):
    with pytest.raises(InvalidRequest, match='use method="bounded"'):
        dp.cohort_space(SCHEMA.model_copy(update=change)) >> then


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (dp.then_score_norm(TERMS, [151, 0, 0]), "hazard ratio above"),
        (dp.then_score_norm(TERMS, [0, 1.7e308, -1.7e308]), "hazard ratio above"),
        (dp.then_information_trace(TERMS, [0, np.nan, 0]), "hazard ratio above"),
        (dp.then_log_likelihood_ratio(TERMS, [0, 0, 0], [1e308, 0, 0]), "hazard ratio above"),
        (dp.then_log_likelihood_ratio(TERMS, [1, 0, 0], [1, 0, 0]), "same hypothesis"),
        (dp.then_score_norm(TERMS, [0]), "one coefficient for each"),
        (dp.then_score_norm(TERMS[:1] * 2, [0, 0]), "distinct terms"),
        (dp.then_score_norm([], []), "distinct terms"),
        (dp.then_hazard_tree([2, 1], [1], 1), "rising times"),
        (dp.then_hazard_tree([11], [1], 1), "up to the horizon"),
        (dp.then_hazard_tree([np.nan], [1], 1), "rising times"),
        (dp.then_hazard_tree([], [1], 1), "rising times"),
        (dp.then_hazard_tree([1], [0], 1), "whole number"),
        (dp.then_hazard_tree([1], [2.5], 1), "whole number"),
        (dp.then_hazard_tree([1], [2, 2], 1), "one floor"),
    ],
)
def test_bad_arguments_are_refused_without_data(then, message):
    with pytest.raises(InvalidRequest, match=message):
        SPACE >> then
