"""One suite for `dpsurv.open` and `dpsurv.connect`: the same methods, results and errors."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway import analyses
from tests.institutions import REQUESTS, write_registry

LOGRANK = {"by": "therapy", "epsilon": 1}


def kinds(gateway):
    return [entry.kind for entry in reversed(gateway.audit_log(limit=1000).entries)]


def test_every_analysis_is_charged_stored_and_replayed(enter):
    gateway = enter(budget="epsilon = 10, delta = 1e-6", competing=True)
    breast = gateway.dataset("breast")
    assert set(REQUESTS) == set(analyses.CATALOG)
    for name, arguments in REQUESTS.items():
        first = getattr(breast, name)(**arguments, epsilon=1)
        again = getattr(breast, name)(**arguments, epsilon="1.0", purpose="another wording")
        assert type(first) is analyses.load(name).result
        assert (first.cost.epsilon, first.cost.delta, first.cost.noise) == (1, 1e-6, "gaussian")
        assert (first.replay, again.replay, first.practice) == (False, True, False)
        assert again.model_copy(update={"replay": False}) == first
        assert gateway.releases(limit=1)[0].result == first
        assert first.receipt in first.methods()
        assert first.summary.height > 0
    assert breast.budget().fits(epsilon=1) == 63 - len(REQUESTS)
    assert gateway.audit_verify(pins=[first.receipt]).counts["charge"] == len(REQUESTS)


def test_the_design_s_calls_find_the_effects(enter):
    breast = enter(people=9000, rules="max_query_epsilon = 5").dataset("breast")
    null = {"age": 0.0, "therapy[hormonal]": 0.0}
    assert breast.likelihood_ratio_test(beta0={"age": 0}, beta1={"age": 0.03}, epsilon=1).reject
    assert breast.score_test(beta0=null, epsilon=1, alpha=0.05).reject
    assert breast.two_sample_test(by="therapy", epsilon=1).reject
    assert breast.logrank_test(by="therapy", where="age >= 50", epsilon=1).p_value < 0.001
    curve = breast.kaplan_meier(by="therapy", epsilon=1).at([12, 60])
    assert curve.columns == ["group", "time", "survival", "lower", "upper"]
    fit = breast.cox(["therapy", "age"], epsilon=4).summary
    assert fit.columns == ["term", "coef", "se", "hazard_ratio", "lower", "upper", "p_value"]
    assert fit["hazard_ratio"].to_list() == pytest.approx([0.5, 1.03], abs=0.15)
    assert "by" in inspect.signature(breast.logrank_test).parameters


def test_a_test_stores_no_noisy_value_but_its_statistic(enter):
    gateway = enter()
    for name in (name for name in REQUESTS if name.endswith("_test")):
        getattr(gateway.dataset("breast"), name)(**REQUESTS[name], epsilon=1)
        getattr(gateway.dataset("breast"), name)(**REQUESTS[name], epsilon=1, where="age > 100")
        empty, full = (release.answer for release in gateway.releases(limit=2))
        varying = {key for key in full if full[key] != empty[key]}
        outcome = {"reject", "statistic", "threshold", "p_value", "notes"}
        assert varying <= outcome | {"where", "receipt", "released_at"}


def test_ten_tenths_use_a_budget_of_one_and_replays_outlast_it(enter):
    gateway = enter(budget="epsilon = 1")
    breast = gateway.dataset("breast")
    draws = [breast.logrank_test("therapy", epsilon=0.1, fresh=True) for _ in range(10)]
    assert len({draw.receipt for draw in draws}) == 10
    assert (breast.budget().spent.exact, breast.budget().remaining.epsilon) == (1, 0)
    with pytest.raises(dpsurv.BudgetExceeded, match="Nothing is left"):
        breast.logrank_test("therapy", epsilon=0.0001)
    assert breast.logrank_test("therapy", epsilon=0.1).receipt == draws[0].receipt
    assert gateway.set_budget("breast", epsilon=2, reason="a new board decision").fits(1) == 1


BAD_REQUESTS = [
    ({"by": "therapi"}, "did you mean 'therapy'"),
    ({"by": "age"}, "bands"),
    ({"epsilon": 0}, "epsilon"),
    ({"epsilon": -1}, "epsilon"),
    ({"epsilon": float("nan")}, "epsilon: .*finite"),
    ({"epsilon": 1e309}, "epsilon: .*finite"),
    ({"epsilon": "1e309"}, "epsilon"),
    ({"epsilon": True}, "epsilon"),
    ({"noise": "gaussian"}, "needs a budget with a delta"),
    ({"seed": 1}, "unknown argument 'seed'"),
    ({"scale": 0}, "unknown argument 'scale'"),
    ({"where": "age >"}, "where|filter"),
    ({"where": "agee > 5"}, "did you mean 'age'"),
    ({"where": "age > 1; DROP TABLE patients"}, "where|filter"),
    ({"where": "(" * 3000 + "age > 1" + ")" * 3000}, "deep|nest"),
    ({"where": "age > 1 or " * 5000}, "where"),
]


def test_a_bad_request_is_named_logged_and_free(enter):
    gateway = enter()
    breast = gateway.dataset("breast")
    for change, message in BAD_REQUESTS:
        with pytest.raises(dpsurv.InvalidRequest, match=message):
            breast.logrank_test(**LOGRANK | change)
    with pytest.raises(dpsurv.NotFound, match="did you mean 'breast'"):
        gateway.dataset("braest")
    assert breast.budget().spent.exact == 0
    assert kinds(gateway).count("refusal") == len(BAD_REQUESTS)


def test_policy_refuses_before_any_charge(enter):
    rules = 'analyses = ["logrank_test"]\nfilter_columns = []\nrequire_purpose = true\n'
    gateway = enter(rules=rules + "max_analyst_epsilon = 1.5\nmax_dataset_epsilon = 5")
    breast = gateway.dataset("breast")
    for rule, ask in {
        "analyses": lambda: breast.kaplan_meier(epsilon=1, purpose="p"),
        "filter_columns": lambda: breast.logrank_test(**LOGRANK, where="age > 1", purpose="p"),
        "require_purpose": lambda: breast.logrank_test(**LOGRANK),
        "max_analyst_epsilon": lambda: breast.logrank_test("therapy", epsilon=2, purpose="p"),
    }.items():
        with pytest.raises(dpsurv.PolicyViolation, match=f"rule {rule}"):
            ask()
    assert "charge" not in kinds(gateway)
    breast.logrank_test(**LOGRANK, purpose="p")
    with pytest.raises(dpsurv.PolicyViolation, match=r"epsilon 0\.5 or less"):
        breast.logrank_test(**LOGRANK, purpose="p", fresh=True)
    assert "must state its purpose" in str(gateway.policy("breast"))


def test_duplicates_under_one_key_pay_once(enter):
    breast = enter().dataset("breast")

    def ask(_):
        return breast.logrank_test(**LOGRANK, fresh=True, idempotency_key="once")

    with ThreadPoolExecutor(4) as pool:
        assert len({result.receipt for result in pool.map(ask, range(4))}) == 1
    with pytest.raises(dpsurv.InvalidRequest, match="another request"):
        breast.logrank_test("therapy", epsilon=2, idempotency_key="once")
    assert breast.budget().spent.exact == 1


def test_a_refresh_starts_a_version_and_gives_no_budget(enter, tmp_path):
    gateway = enter()
    breast = gateway.dataset("breast")
    before = breast.logrank_test(**LOGRANK)
    write_registry(tmp_path, people=20_000)
    with pytest.raises(dpsurv.GatewayError, match="max_people"):
        gateway.refresh("breast")
    assert "max_people" in gateway.status()[0].problem
    assert breast.logrank_test(**LOGRANK, fresh=True).data_version == before.data_version
    write_registry(tmp_path, seed=1)
    assert gateway.refresh("breast").problem is None
    after = breast.logrank_test(**LOGRANK)
    assert (after.replay, after.data_version) == (False, before.data_version + 1)
    assert breast.budget().spent.exact == 3


def test_a_plan_prices_a_batch_as_it_is_then_charged(enter):
    gateway = enter(budget="epsilon = 2.5", rules='analyses = ["logrank_test", "cox"]')
    breast = gateway.dataset("breast")
    logrank, cox = ("logrank_test", {"by": "therapy"}), ("cox", {"terms": ["age"]})
    over = ("cox", {"terms": ["therapy"]})
    logged = kinds(gateway)
    plan = breast.plan([logrank, logrank, cox, over, ("describe", {})], epsilon=1)
    assert [order.outcome for order in plan.orders] == [
        "would be charged",
        "free replay",
        "would be charged",
        "refused: BudgetExceeded",
        "refused: PolicyViolation",
    ]
    assert not plan.allowed
    assert breast.practice().cox(["age"], epsilon=1).practice
    assert kinds(gateway) == logged
    allowed = breast.plan([logrank, logrank, cox], epsilon=1)
    for name, arguments in logrank, logrank, cox:
        getattr(breast, name)(**arguments, epsilon=1)
    assert allowed.total == breast.budget().spent.exact == Decimal(2)


def test_a_policy_hides_small_cells_in_answers_and_stored_releases(enter):
    gateway = enter(rules="hide_counts_below = 1000000")
    table = gateway.dataset("breast").describe(epsilon=1)
    shown = gateway.dataset("breast").practice().describe(epsilon=1)
    assert shown != shown.hiding_below(1_000_000)
    assert table.rows() == shown.hiding_below(1_000_000).rows()
    assert gateway.releases()[0].result == table
