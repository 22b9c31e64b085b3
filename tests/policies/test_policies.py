from dataclasses import replace
from datetime import date
from decimal import Decimal

import pytest

from accountant.amounts import Budget
from dpsurv_gateway.analyses import CATALOG
from policies import PolicyError, resolve
from policies.decision import Proposal, breaches, refusal
from policies.rules import Rules

PURE, APPROXIMATE = Budget(10), Budget(10, 1e-6)
TODAY = date(2030, 6, 1)
PROPOSAL = Proposal("cox", "bounded", ["age"], ["stage"], PURE.price(1))


@pytest.fixture
def policy(tmp_path):
    return lambda **rules: resolve("ours", {"ours": {"extends": "research", **rules}}, tmp_path)


def test_tests_only_allows_no_curve_count_or_coefficient(tmp_path):
    assert set(resolve("research", {}, tmp_path).analyses) == set(CATALOG)
    tests = {name for name in CATALOG if name.endswith("_test")}
    assert set(resolve("tests-only", {}, tmp_path).analyses) == tests


def test_a_file_extends_a_file_beside_it(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/base.toml").write_text(
        'version = 7\nextends = "research"\nrequire_purpose = true\nmax_query_epsilon = 3'
    )
    (tmp_path / "rules/ours.toml").write_bytes(
        '\ufeffextends = "base.toml"\r\nmax_query_epsilon = 0.1\r\n'.encode()
    )
    ours = resolve("ours", {"ours": "rules/ours.toml"}, tmp_path)
    assert (ours.version, ours.require_purpose) == ("1", True)
    assert (ours.max_query_epsilon, ours.max_dataset_epsilon) == (Decimal("0.1"), 20)


@pytest.mark.parametrize(
    ("defined", "message"),
    [
        ({"a": {"max_query_epsilom": 1}}, "policies.a: unknown key .* 'max_query_epsilon'"),
        ({"a": {"extends": "reserch"}}, "did you mean 'research'"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "extends itself"),
        ({"a": {"max_query_epsilon": float("nan")}}, "max_query_epsilon: .*finite"),
        ({"a": {"expires": "01/02/2031"}}, "expires: .*date"),
        ({"a": {}, "research": {}}, "that name is shipped"),
        ({"a": "missing.toml"}, "cannot read .*missing.toml"),
    ],
)
def test_a_mistake_is_named(tmp_path, defined, message):
    with pytest.raises(PolicyError, match=message):
        resolve("a", defined, tmp_path)


@pytest.mark.parametrize(
    ("rule", "refuses", "allows", "remedy"),
    [
        ("analyses", ["describe"], ["cox"], "it allows: 'describe'"),
        ("methods", ["exact"], ["bounded"], "it allows: 'exact'"),
        ("covariates", ["stage"], ["age"], "does not allow 'age'; it allows: 'stage'"),
        ("filter_columns", [], ["stage"], "it allows: none"),
        ("max_query_epsilon", 0.999, 1, "ask for epsilon 0.999 or less"),
        ("require_purpose", True, False, "`purpose`"),
        ("require_project", True, False, "`project`"),
        ("expires", date(2030, 5, 31), TODAY, "ended on 2030-05-31"),
    ],
)
def test_a_refusal_names_the_rule_and_what_would_pass(policy, rule, refuses, allows, remedy):
    assert not list(breaches(policy(**{rule: allows}), PROPOSAL, PURE, TODAY))
    strict = policy(**{rule: refuses})
    message = refusal(strict, list(breaches(strict, PROPOSAL, PURE, TODAY)))
    assert message.startswith(f"policy 'ours', rule {rule}: ")
    assert remedy in message


def test_a_blank_purpose_is_no_purpose(policy):
    strict = policy(require_purpose=True)
    assert list(breaches(strict, replace(PROPOSAL, purpose=" \t"), PURE, TODAY))
    assert not list(breaches(strict, replace(PROPOSAL, purpose="audit"), PURE, TODAY))


def test_delta_is_capped(policy):
    proposal = replace(PROPOSAL, price=APPROXIMATE.price(1))
    (breach,) = breaches(policy(max_dataset_delta=1e-7), proposal, APPROXIMATE, TODAY)
    assert breach.rule == "max_dataset_delta"
    assert not list(breaches(policy(max_dataset_delta=1e-6), proposal, APPROXIMATE, TODAY))


def test_a_cap_on_an_approximate_budget_is_compared_in_rho(policy):
    def broken(epsilon, noise):
        proposal = replace(PROPOSAL, price=APPROXIMATE.price(epsilon, noise))
        return list(breaches(policy(max_query_epsilon=2), proposal, APPROXIMATE, TODAY))

    assert not broken(2, "gaussian")
    suggested = broken(1, "laplace")[0].remedy.split()[3]
    assert not broken(suggested, "laplace")
    assert broken(Decimal(suggested) + Decimal("0.0001"), "laplace")


def test_every_rule_is_put_in_words_and_changes_the_digest(policy):
    rules = {
        "analyses": ["cox"],
        "methods": ["exact"],
        "covariates": [],
        "filter_columns": ["age"],
        "max_query_epsilon": 0.25,
        "max_dataset_epsilon": 3,
        "max_dataset_delta": 0,
        "max_analyst_epsilon": 2,
        "approval_above_epsilon": 0,
        "require_purpose": True,
        "require_project": True,
        "hide_counts_below": 11,
        "expires": TODAY,
    }
    others = {"version", "extends", "description", "analyst_period_days"}
    assert set(policy(**rules).in_words()) == set(Rules.model_fields) - others
    digests = {policy(**{key: value}).digest for key, value in rules.items()} | {policy().digest}
    assert len(digests) == len(rules) + 1
