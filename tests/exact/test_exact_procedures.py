"""The three exact tests, run as whole measurements with OpenDP's noise."""

import numpy as np
import pytest
from pydantic import ValidationError

from dpsurv_gateway import constructors as dp
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation.exact_cox import prepare_likelihood_ratio, prepare_score
from dpsurv_gateway.estimation.exact_two_sample import (
    TOO_FEW,
    HazardTree,
    compare,
    default_grid,
    prepare_site_curve,
    prepare_two_sample,
)

SCHEMA = dp.Schema(max_people=20_000, horizon=2, columns={"arm": dp.Category(levels=("a", "b"))})
ARM, TERMS = dp.parse_factor("arm", SCHEMA), dp.parse_terms(["arm"], SCHEMA)
GRID = default_grid(SCHEMA.horizon)
LAPLACE, GAUSSIAN = dp.Privacy("laplace", 2), dp.Privacy("gaussian", 0.5)
PREPARE = {
    "likelihood ratio": lambda *rest: prepare_likelihood_ratio(TERMS, [0], [0.7], 0.05, *rest),
    "score": lambda *rest: prepare_score(TERMS, [0], 0.05, *rest),
    "two-sample": lambda *rest: prepare_two_sample(ARM, (0, 1), 0.05, *rest),
}
each_test = pytest.mark.parametrize("prepare", PREPARE.values(), ids=PREPARE)
each_noise = pytest.mark.parametrize("privacy", [LAPLACE, GAUSSIAN], ids=lambda p: p.kind)


def draw(n, effect=0.0, treated=0.5, censoring=(0.3, 0.3), seed=0):
    rng = np.random.default_rng(seed)
    arm = (rng.random(n) < treated).astype(int)
    death = rng.exponential(np.exp(-effect * arm))
    censor = rng.exponential(1 / np.take(censoring, arm))
    return dp.People.from_arrays(SCHEMA, np.minimum(death, censor), death <= censor, {"arm": arm})


def run(drive, privacy, people):
    return dp.make_rounds(*dp.cohort_space(SCHEMA), privacy, drive)(dp.Cohort(people))


@each_test
@each_noise
def test_a_clear_effect_is_found(prepare, privacy):
    result = run(prepare(SCHEMA, privacy), privacy, draw(20_000, effect=0.7))
    assert result.reject
    assert result.statistic > result.threshold
    assert result.p_value <= 0.001


@each_test
@each_noise
def test_a_true_null_stands_under_unequal_sizes_and_censoring(prepare, privacy):
    """At a level of 5%, more than 16 rejections in 60 happen once in 3e8 runs."""
    samples = (draw(4000, treated=0.1, censoring=(0.3, 3), seed=seed) for seed in range(60))
    assert sum(run(prepare(SCHEMA, privacy), privacy, people).reject for people in samples) <= 16


@each_test
@pytest.mark.parametrize("privacy", [dp.Privacy("laplace", 1e-4), dp.Privacy("gaussian", 1e6)])
@pytest.mark.parametrize("n", [0, 1, 300])
def test_any_cohort_gets_a_finite_answer(prepare, privacy, n):
    result = run(prepare(SCHEMA, privacy), privacy, draw(n))
    assert np.isfinite([result.statistic, result.threshold]).all()
    assert 0 <= result.p_value <= 1
    assert result.reject == (result.p_value <= 0.05)


@each_test
def test_delayed_entry_is_refused_before_any_charge(prepare):
    with pytest.raises(InvalidRequest, match="delayed entry"):
        prepare(SCHEMA.model_copy(update={"delayed_entry": True}), LAPLACE)


def test_other_mistakes_are_refused_before_any_charge():
    with pytest.raises(InvalidRequest, match="hazard ratio above"):
        prepare_score(TERMS, [400], 0.05, SCHEMA, LAPLACE)
    with pytest.raises(InvalidRequest, match="same hypothesis"):
        prepare_likelihood_ratio(TERMS, [1], [1], None, SCHEMA, LAPLACE)
    with pytest.raises(InvalidRequest, match="two different levels"):
        prepare_two_sample(ARM, (1, 1), 0.05, SCHEMA, LAPLACE)
    with pytest.raises(InvalidRequest, match="horizon of 2"):
        prepare_site_curve([1, 3], SCHEMA, LAPLACE)


@pytest.mark.parametrize("effect", [0, 0.7])
def test_without_alpha_the_likelihood_ratio_chooses_the_true_hypothesis(effect):
    choose = prepare_likelihood_ratio(TERMS, [0], [0.7], None, SCHEMA, LAPLACE)
    result = run(choose, LAPLACE, draw(20_000, effect))
    assert (result.reject, result.threshold, result.p_value) == (effect > 0, 0, None)


def test_an_empty_group_cannot_be_compared():
    plenty = dp.Privacy("laplace", 1000)
    result = run(PREPARE["two-sample"](SCHEMA, plenty), plenty, draw(5000, treated=0))
    assert (result.reject, result.p_value, result.notes) == (False, 1, (TOO_FEW,))


def site_curve(people, privacy, grid=GRID):
    return run(prepare_site_curve(grid, SCHEMA, privacy), privacy, people)


def test_a_site_curve_stops_before_its_floor_can_bias_it():
    tree = site_curve(draw(20_000, censoring=(3, 3)), dp.Privacy("gaussian", 100))
    edges = np.array(tree.grid[: tree.bins])
    assert 1 < tree.bins < len(GRID)
    assert tree.floor == pytest.approx(20_000 * np.exp(-4 * edges[-1]), rel=0.05)
    assert tree.cumulative_hazard() == pytest.approx(edges, abs=0.02)


def test_sites_with_their_own_budgets_and_noise_are_compared_from_json():
    first = site_curve(draw(20_000), LAPLACE)
    second = site_curve(draw(5000, effect=0.7, treated=1, seed=1), GAUSSIAN)
    sent = HazardTree.model_validate_json(second.model_dump_json())
    assert compare(first, second, 0.05).reject
    assert compare(first, sent, 0.05) == compare(first, second, 0.05)
    assert not compare(first, first, 0.05).reject


def test_a_fine_grid_is_thinned_and_different_grids_are_refused():
    fine = site_curve(draw(100), LAPLACE, np.linspace(0.02, 2, 100).tolist())
    assert (len(fine.grid), fine.grid[-1]) == (15, 2)
    with pytest.raises(InvalidRequest, match="different grids"):
        compare(fine, site_curve(draw(100), LAPLACE), 0.05)


def test_a_tree_that_does_not_fit_its_grid_is_refused():
    fields = site_curve(draw(1000), LAPLACE).model_dump()
    with pytest.raises(ValidationError, match="do not fit"):
        HazardTree(**fields | {"nodes": fields["nodes"][1:]})


def test_a_result_says_when_its_coefficients_make_it_noisy():
    near, far = (
        run(prepare_score(TERMS, [b], 0.05, SCHEMA, LAPLACE), LAPLACE, draw(9)) for b in (1, -5)
    )
    assert near.notes == ()
    assert "hazard ratio of 148" in far.notes[0]
