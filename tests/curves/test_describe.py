import json

import numpy as np
import pytest

from dpsurv_gateway import InvalidRequest
from dpsurv_gateway.analyses.describe import DescribeRequest, Description
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import Category
from tests.real_data import real_set

HUGE = 100_000


def figure(result, variable, statistic, level=None, group="all"):
    key = (group, variable, level, statistic)
    (found,) = (f for f in result.figures if (f.group, f.variable, f.level, f.statistic) == key)
    return found


def test_the_table_matches_pandas():
    real = real_set("rotterdam")
    result = sandbox(real.schema, real.people).describe(by="hormone", epsilon=HUGE)
    for code, group in enumerate(("no", "yes")):
        rows = real.frame[real.frame.hormone == code]
        expected = {
            ("people", "count"): len(rows),
            ("events", "count"): rows.event.sum(),
            ("follow-up", "mean"): rows.time.mean(),
            ("age", "mean"): rows.age.mean(),
            ("age", "sd"): rows.age.std(),
            ("large", "percent", "yes"): 100 * rows.large.mean(),
        }
        for key, value in expected.items():
            assert figure(result, *key, group=group).value == pytest.approx(value, rel=1e-3)
        age = figure(result, "age", "mean", group=group)
        assert age.upper - age.lower == pytest.approx(2 * 1.96 * rows.age.sem(), rel=0.03)


def test_missing_values_are_counted_and_nobody_is_dropped(trial):
    result = trial().describe(epsilon=HUGE)
    i = np.arange(600)
    assert result.complete_cases == ()
    assert figure(result, "people", "count").value == 600
    assert figure(result, "competing events", "count").value == 200
    assert figure(result, "age", "count", "(missing)").value == 60
    assert figure(result, "stage", "count", "(missing)").value == 23
    mean = np.mean((30 + i % 41)[i % 10 != 0])
    assert figure(result, "age", "mean").value == pytest.approx(mean, abs=0.01)


def test_people_with_no_group_are_counted_apart(trial):
    result = trial().describe([], "stage", epsilon=HUGE)
    sizes = result.summary.filter(variable="people").select("group", "value").rows()
    assert sizes == [("I", 379), ("II", 190), ("III", 8), ("(missing)", 23)]


def test_policy_sees_every_column_that_is_read(trial):
    schema = trial().schema
    assert set(DescribeRequest(epsilon=1).columns(schema)) == {"arm", "age", "stage"}
    request = DescribeRequest(epsilon=1, columns="bands(age, 50)", by="arm")
    assert set(request.columns(schema)) == {"arm", "age"}
    assert DescribeRequest.model_validate(request.question()) == request


@pytest.mark.parametrize("people", [0, 1, 600])
@pytest.mark.parametrize("epsilon", [0.0001, 1, 1_000_000])
@pytest.mark.parametrize("delta", [None, 1e-6])
def test_any_cohort_gets_an_ordinary_table(trial, people, epsilon, delta):
    result = trial(people, delta=delta, delayed_entry=True).describe(by="stage", epsilon=epsilon)
    assert Description.model_validate_json(result.to_json()) == result
    assert result.summary.height == 3 * 17 + 1
    assert all(0 <= f.lower <= (f.value or f.lower) <= f.upper for f in result.figures)
    assert "age, mean" in str(result)


def test_an_empty_group_says_nothing(trial):
    result = trial(levels=("a", "b", "nobody")).describe("age", by="arm", epsilon=HUGE)
    mean = figure(result, "age", "mean", group="nobody")
    assert (mean.value, mean.lower, mean.upper) == (None, 0, 100)
    assert any("nobody" in note for note in result.notes)


def test_a_small_level_is_hidden_with_the_one_that_would_give_it_away(trial):
    hidden = trial().describe("stage", epsilon=HUGE).hiding_below(11)
    stage = [f for f in json.loads(hidden.to_json())["figures"] if f["variable"] == "stage"]
    gone = [f for f in stage if f["level"] in ("II", "III")]
    assert {f[key] for f in gone for key in ("value", "lower", "upper", "people")} == {None}
    assert figure(hidden, "stage", "count", "I").value == 379
    assert "hidden" in str(hidden)
    assert hidden.hiding_below(11) == hidden


def test_a_small_group_is_hidden_whole(trial):
    table = trial().describe("age", by="stage", epsilon=HUGE).hiding_below(11).summary
    assert table.filter(group="III")["value"].is_null().all()
    assert table.filter(group="I")["value"].is_not_null().all()


def test_bad_requests_are_refused(trial):
    with pytest.raises(InvalidRequest, match="did you mean 'age'"):
        trial().describe("aeg", epsilon=1)
    wide = trial()
    wide.schema.columns["site"] = Category(levels=tuple(map(str, range(9000))))
    with pytest.raises(InvalidRequest, match="cells"):
        wide.describe("site", by="arm", epsilon=1)
