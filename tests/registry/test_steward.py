"""Drafting and checking a configuration, the steward's guide, and faults seen through a gateway."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import dpsurv_gateway
from dpsurv_gateway.errors import InvalidConfiguration, Unavailable
from dpsurv_gateway.query import Query
from dpsurv_gateway.registry.inspection import inspect
from tests.institutions import make_site, write_registry
from tests.registry.seer import write_extract
from tests.registry.tables import AGE, EVENT, TIME, dataset, write_table
from tests.registry.test_databases import PATIENTS, execute
from tests.servers import PASSWORD

DOCS = Path(__file__).parents[2] / "docs"
COLUMNS = "id INTEGER, months REAL, status TEXT, age INTEGER"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_guide_runs_as_written(dpsurv):
    write_extract(Path("tumours.csv"))
    assert Path("tumours.csv").read_text().startswith(blocks("steward-guide.md", "csv")[0])
    printed = ""
    for command in "".join(blocks("steward-guide.md", "sh")).splitlines():
        if command == "dpsurv check":
            Path("dpsurv.toml").write_text(blocks("steward-guide.md", "toml")[0])
        if command.startswith("dpsurv"):
            code, output = dpsurv(*shlex.split(command, comments=True)[1:])
            assert code == 0, output
            printed += output
    for line in "".join(blocks("steward-guide.md", "text")).splitlines():
        assert line.strip() in printed
    dpsurv("check")
    assert "check of exact counts" in str(dpsurv("audit", "log", "--json")[1])


def test_a_draft_holds_nothing_from_the_rows_and_needs_the_steward(dpsurv):
    columns = f'{COLUMNS}, "Größe\n""x" REAL'
    drafts = []
    for rows in ([], [(1, 77, "dead", 55, 1)]):
        Path("dpsurv.toml").unlink(missing_ok=True)
        dpsurv("init", write_table("r.db", columns, rows), "--table", "patients")
        drafts.append(Path("dpsurv.toml").read_text())
    assert drafts[0] == drafts[1]
    assert "time.horizon: is required" in dpsurv("check")[1]
    assert "exists already" in dpsurv("init", "sqlite:///r.db", "--table", "patients")[1]
    answers = {
        "max_people": 10,
        "budget": "{ epsilon = 1 }",
        "unit": '"months"',
        "horizon": 99,
        "event": '"dead"',
        "censored": '"alive"',
        "bounds": [0, 99],
    }
    filled = re.sub(
        r"(?m)^# (.*?)(\w+) = \?( }|)$",
        lambda m: f"{m[1]}{m[2]} = {answers[m[2]]}{m[3]}",
        drafts[0],
    )
    Path("dpsurv.toml").write_text(filled)
    code, report = dpsurv("check", "--json")
    assert (code, report["datasets"]["patients"]["counts"]["events"]) == (0, 1)
    assert not Path("ledger.db").exists()


def test_a_draft_never_holds_a_password(dpsurv, postgres_url):
    execute(postgres_url, PATIENTS)
    _, output = dpsurv("init", postgres_url, "--table", "patients")
    text = Path("dpsurv.toml").read_text()
    assert PASSWORD not in text + output
    assert tomllib.loads(text)["datasets"]["patients"]["url_env"] in output


def sound_rows():
    return [(n, n, "dead" if n % 2 else "alive", 20 + n % 70) for n in range(100)]


def test_each_rule_is_counted(tmp_path):
    dirty = [(None, 1, "dead", 50), (200, -3, "dead", 50), (201, None, "dead", "NA")]
    dirty += [(202, 1, "lost", 999), (203, 500, "dead", 101), (1, 0, "dead", None)]
    url = write_table(tmp_path / "r.db", COLUMNS, sound_rows() + dirty)
    found = inspect(dataset(url, columns={"age": {"bounds": [18, 100], "missing": 999}}))
    assert {step: count for step, count in found.counts.items() if count} == {
        **{"rows": 106, "no_key": 1, "no_time": 1, "negative_time": 1, "no_outcome": 1},
        **{"people": 104, "several_rows": 1, "no_usable_row": 3, "past_horizon": 1},
        **{"kept": 101, "events": 50},
    }
    assert list(found.columns[-1].values()) == ["columns.age", "age", 103, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("more", "declared", "expected"),
    [
        ([], {}, None),
        (
            [],
            {"event": EVENT | {"event": "died"}},
            "error event.event no row of the column 'status'",
        ),
        ([(9999, "alive", 50)] * 5, {}, "pile outside its range from 0 to the horizon at 9999 (5"),
        ([(5, "alive", 999)] * 5, {}, "pile outside its bounds at 999 (5 rows)"),
        ([(5, "Deceased", 50)] * 5, {}, "such as 'Deceased' (5 rows)"),
        ([], {"columns": {"age": {"bounds": [0, 25]}}}, "% of 'age' is outside its bounds"),
        ([], {"columns": {"age": {"bounds": [0, 1000]}}}, "wastes budget"),
        ([], {"columns": {"status": {"levels": ["dead", "alive", "x"]}}}, "the level 'x'"),
        ([], {"time": TIME | {"horizon": 3650}}, "far past everyone's follow-up"),
        ([], {"time": TIME | {"resolution": 2}}, "not every time is a multiple"),
    ],
)
def test_check_says_what_looks_wrong(tmp_path, more, declared, expected):
    rows = sound_rows() + [(200 + n, *row) for n, row in enumerate(more)]
    url = write_table(tmp_path / "r.db", COLUMNS, rows)
    findings = inspect(dataset(url, **{"columns": AGE} | declared)).findings
    text = "\n".join(f"{f.severity} {f.key} {f.message}" for f in findings)
    assert expected in text if expected else not findings


def test_check_fails_when_the_event_code_matches_nothing(dpsurv, tmp_path):
    path = make_site(tmp_path, people=50)
    path.write_text(path.read_text().replace('"dead"', '"died"'))
    code, output = dpsurv("check")
    assert code == 1
    assert "no row of the column 'status' holds 'died'" in output


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [(n, 50, "none", 5, "alive") for n in range(50)],
        [(n, None if n % 6 == 0 else 50, "other", n % 3, "dead") for n in range(50)],
    ],
    ids=["empty", "no events and constant", "missing, undeclared and tied"],
)
def test_a_degenerate_table_gets_an_ordinary_answer_at_the_ordinary_price(tmp_path, rows):
    path = make_site(tmp_path, people=1)
    write_table(tmp_path / "registry.db", "patient_id, age, therapy, months, status", rows)
    with dpsurv_gateway.open(path) as gateway:
        breast = gateway.dataset("breast")
        assert 0 <= breast.logrank_test(by="therapy", epsilon=1).p_value <= 1
        result = breast.score_test(beta0={"age": 0}, epsilon=1)
        assert result.complete_cases == ("age",)
        assert re.search("ties: .*grid: ", result.methods())
        assert breast.budget().spent.exact == 2


def test_a_failed_refresh_costs_nothing_and_the_last_snapshot_serves(tmp_path):
    path = make_site(tmp_path)
    with dpsurv_gateway.open(path) as gateway:
        breast = gateway.dataset("breast")
        gateway.refresh("breast")
        execute(f"sqlite:///{tmp_path}/registry.db", "ALTER TABLE patients RENAME age TO aged")
        with pytest.raises(InvalidConfiguration, match="did you mean 'aged'"):
            gateway.refresh("breast")
        with pytest.raises(InvalidConfiguration, match="did you mean 'aged'"):
            dpsurv_gateway.open(path)
        (tmp_path / "registry.db").unlink()
        with pytest.raises(Unavailable, match="no database file"):
            gateway.refresh("breast")
        assert breast.budget().spent.exact == 0
        assert breast.logrank_test(by="therapy", epsilon=4).reject


def test_a_refresh_never_changes_the_data_under_a_running_analysis(tmp_path, monkeypatch):
    sizes, run = [], Query.run

    def interrupted(query, measurement, people):
        write_registry(tmp_path, people=7)
        gateway.refresh("breast")
        sizes.append(len(people))
        return run(query, measurement, people)

    monkeypatch.setattr(Query, "run", interrupted)
    with dpsurv_gateway.open(make_site(tmp_path, people=50)) as gateway:
        for _ in range(2):
            gateway.dataset("breast").logrank_test(by="therapy", epsilon=1)
    assert sizes == [50, 7]
