from contextlib import ExitStack

import numpy as np
import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway.analyses.site_curve import SiteCurve
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import Category
from dpsurv_gateway.sites import SitesResult
from tests.institutions import make_site
from tests.life_table.cohorts import COLUMNS, NO_NOISE, schema, tied, tied_columns, weibull


def split_by(column):
    values = tied_columns()[2][column]
    return [tied(values == level) for level in np.unique(values)]


# The same people as in one dataset, so the figures are again those of R's survdiff.
@pytest.mark.parametrize(
    ("split", "options", "chi_square"),
    [
        ("dose", {}, 27.20604),
        ("dose", {"trend": True}, 26.54452),
        ("dose", {"strata": ["sex"]}, 46.14908),
        ("sex", {"by": "dose"}, 46.14908),
    ],
)
def test_without_noise_sites_give_the_pooled_logrank_test(split, options, chi_square):
    result = dpsurv.logrank_test(split_by(split), epsilon=NO_NOISE, **options)
    assert result.statistic == pytest.approx(chi_square, rel=2e-3)


def test_without_noise_two_sites_give_the_two_sample_test_of_one_dataset():
    together = tied().two_sample_test("sex", epsilon=NO_NOISE)
    apart = dpsurv.two_sample_test(*split_by("sex"), epsilon=NO_NOISE)
    assert apart.statistic == pytest.approx(together.statistic, rel=1e-3)


def site(n, seed, delta=None, ratio=1.0, **declared):
    return sandbox(schema(**declared), weibull(schema(**declared), n, seed, ratio), delta)


@pytest.mark.parametrize("epsilon", [(1000, 1), (1, 1000)])
def test_sites_may_differ_in_epsilon_noise_horizon_and_entry(epsilon):
    sites = site(8000, 0, horizon=0.8), site(8000, 1, 1e-6, ratio=5, delayed_entry=True)
    result = dpsurv.two_sample_test(*sites, epsilon=epsilon)
    assert result.reject and result.practice
    assert "shortest horizon, 0.8" in result.notes[-1]
    assert [(s.cost.epsilon, s.cost.noise) for s in result.sites] == list(
        zip(epsilon, ("laplace", "gaussian"), strict=True)
    )


def test_a_site_thins_the_grid_that_it_is_given():
    grid = tuple(np.linspace(0.01, 0.9, 90))
    release = site(500, 0).site_curve(grid=grid, by="arm", epsilon=1)
    edges = release.curve.edges
    assert set(edges) < {0, *grid} and edges[-1] == 0.9 and len(edges) < 12
    assert release.summary["group"].unique(maintain_order=True).to_list() == ["a", "b"]
    assert SiteCurve.model_validate_json(release.to_json()) == release


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        ({"unit": "days"}, {}, "site 2 .* same unit"),
        ({"resolution": 0.1}, {}, "site 2 .* resolution"),
        ({"columns": COLUMNS | {"arm": Category(levels=("b", "a"))}}, {"by": "arm"}, "same levels"),
        ({}, {"epsilon": (1, 1, 1)}, "one for each of the 2 sites"),
        ({}, {"epsilon": (1, 0)}, "site 2 .*epsilon"),
        ({}, {"alpha": 5}, "alpha"),
        ({}, {"where": [None, "agee > 3"]}, "site 2 .*did you mean 'age'"),
    ],
)
def test_sites_that_cannot_be_combined_are_refused(declared, options, message):
    with pytest.raises(dpsurv.InvalidRequest, match=message):
        dpsurv.logrank_test([site(10, 0), site(10, 1, **declared)], **{"epsilon": 1} | options)


def test_it_takes_two_or_more_different_datasets():
    one = site(10, 0)
    for sites in ([one], [one, one], one, [one, "breast"]):
        with pytest.raises(dpsurv.InvalidRequest, match="datasets"):
            dpsurv.logrank_test(sites, epsilon=1)


@pytest.fixture
def open_sites(tmp_path):
    with ExitStack() as stack:

        def both(**second):
            paths = make_site(tmp_path / "a"), make_site(tmp_path / "b", hazard=3, seed=1, **second)
            return [stack.enter_context(dpsurv.open(path)).dataset("breast") for path in paths]

        yield both


def spent(sites):
    return [float(site.budget().spent) for site in sites]


@pytest.mark.parametrize("method", ["bounded", "exact"])
def test_each_site_pays_once_and_the_result_carries_both_receipts(open_sites, method):
    sites = open_sites(budget="epsilon = 4")
    result = dpsurv.two_sample_test(*sites, epsilon=(5, 4), method=method)
    assert result.reject and result.method == method and not result.replay
    assert all(s.receipt in result.methods() for s in result.sites)
    assert "Site 2: Cost: epsilon 4" in str(result)
    assert SitesResult.model_validate_json(result.to_json()) == result

    # The second site has nothing left, and still replays.
    again = dpsurv.two_sample_test(*sites, epsilon=(5, 4), method=method)
    assert again.replay and again.statistic == result.statistic
    assert spent(sites) == [5, 4]


def test_the_two_tests_share_one_pair_of_releases(open_sites):
    sites = open_sites()
    dpsurv.two_sample_test(*sites, epsilon=1)
    assert dpsurv.logrank_test(sites, epsilon=1, alpha=0.01).replay


@pytest.mark.parametrize(
    ("second", "error"),
    [
        ({"budget": "epsilon = 0.5"}, dpsurv.BudgetExceeded),
        ({"rules": 'analyses = ["logrank_test"]'}, dpsurv.PolicyViolation),
    ],
)
def test_no_site_is_paid_if_another_would_refuse(open_sites, second, error):
    sites = open_sites(**second)
    with pytest.raises(error, match="site 2"):
        dpsurv.two_sample_test(*sites, epsilon=1)
    assert spent(sites) == [0, 0]


@pytest.mark.parametrize("options", [{}, {"by": "therapy"}], ids=["as groups", "as strata"])
@pytest.mark.parametrize("fresh", [False, True])
def test_finishing_after_a_site_was_down_does_not_pay_the_other_again(
    open_sites, tmp_path, fresh, options
):
    sites = open_sites()
    registry = tmp_path / "b" / "registry.db"
    away = registry.rename(tmp_path / "away.db")
    with pytest.raises(dpsurv.Unavailable, match=r"(?s)site 2 \('breast'\).*Repeat") as failure:
        dpsurv.logrank_test(sites, epsilon=1, fresh=fresh, **options)
    assert spent(sites) == [1, 0]

    away.replace(registry)
    key = str(failure.value).split("idempotency_key='")[1].split("'")[0] if fresh else None
    result = dpsurv.logrank_test(sites, epsilon=1, fresh=fresh, idempotency_key=key, **options)
    assert len({site.receipt for site in result.sites}) == 2
    assert spent(sites) == [1, 1]

    dpsurv.logrank_test(sites, epsilon=1, fresh=True, **options)
    assert spent(sites) == [2, 2]
