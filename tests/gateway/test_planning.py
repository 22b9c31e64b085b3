import numpy as np
import pytest
from scipy.special import ndtr, ndtri

import dpsurv_gateway as dpsurv
from dpsurv_gateway.power_search import search
from dpsurv_gateway.schema import Category, Number, Schema
from dpsurv_gateway.synthetic import Assumptions, Population
from tests.institutions import make_site


@pytest.fixture
def breast(tmp_path):
    """A dataset whose registry is gone, so that any look at it would fail."""
    with dpsurv.open(make_site(tmp_path)) as gateway:
        (tmp_path / "registry.db").unlink()
        yield gateway.dataset("breast")
        assert gateway.budget("breast").spent.exact == 0


@pytest.mark.parametrize("features", [{}, {"delayed_entry": True, "competing_risks": True}])
def test_synthetic_people_have_the_assumed_rate_shares_and_effects(features):
    from statsmodels.duration.hazard_regression import PHReg

    columns = {"arm": Category(levels=("a", "b")), "age": Number(bounds=(20, 90))}
    schema = Schema(max_people=10**5, horizon=60, columns=columns, **features)
    ratios = {"arm[b]": 0.6, "age": 1.03}
    assumed = Assumptions(
        people=40_000, event_rate=0.25, hazard_ratios=ratios, shares={"arm": (3, 1)}
    )
    people = Population(schema, assumed).draw(np.random.default_rng(1))
    assert np.mean(people.status == 1) == pytest.approx(0.25, abs=0.01)
    assert people.columns["arm"].mean() == pytest.approx(0.25, abs=0.01)
    some = next(people.chunks(3000))
    x = np.column_stack(list(some.columns.values()))
    fit = PHReg(some.time, x, some.status == 1, entry=some.entry).fit()
    assert np.all(abs(fit.params - np.log(list(ratios.values()))) < 3 * fit.bse)


def test_at_a_large_epsilon_power_is_schoenfeld_s(breast):
    assume = {"people": 1000, "event_rate": 0.4, "hazard_ratios": {"therapy[hormonal]": 0.72}}
    plan = breast.plan("logrank_test", by="therapy", epsilon=100, assume=assume)
    assert plan.power == pytest.approx(ndtr(-np.log(0.72) * 10 - ndtri(0.975)), abs=0.12)
    assert "max_query_epsilon" in str(plan)


def test_intervals_are_expected_to_narrow_with_epsilon(breast):
    def width(epsilon):
        plan = breast.plan("kaplan_meier", epsilon=epsilon, assume={"people": 500})
        return plan.expected[0].interval_width

    assert 0.07 < width(50) < 0.12 < width(0.1)


def test_the_search_finds_where_a_known_curve_reaches_the_goal():
    rng = np.random.default_rng(0)
    curve = search(lambda n: rng.random() < ndtr(0.1 * n**0.5 - 1.96), 0.8, (10, 1e6), 4000)
    assert curve.needed == pytest.approx(785, rel=0.06)
    assert 0.005 < curve.relative_error < 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"power": 0.8}, "how many `people`"),
        ({"assume": {"people": 10**6}}, "at most 10,000"),
        ({"assume": {"peple": 5}}, "did you mean 'people'"),
        ({"assume": {"people": 50, "hazard_ratios": {"agee": 2}}}, "did you mean 'age'"),
        ({"assume": {"people": 50}, "power": 80}, "such as 0.8"),
    ],
)
def test_a_bad_assumption_is_named(breast, options, message):
    with pytest.raises(dpsurv.InvalidRequest, match=message):
        breast.plan("logrank_test", by="therapy", epsilon=1, **options)


def test_practice_is_marked_and_has_no_receipt(breast):
    result = breast.practice(hazard_ratios={"therapy[hormonal]": 0.3}).logrank_test(
        "therapy", epsilon=1
    )
    assert result.reject
    assert result.receipt is None
    assert all("PRACTICE" in text for text in (str(result), result.methods(), result.to_csv()))
