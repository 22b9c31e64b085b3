import json
import shlex
import subprocess
import sys

import pytest

from dpsurv_gateway.cli import PANELS, Group, main
from tests.institutions import make_site, write_config


@pytest.fixture
def dpsurv(tmp_path, monkeypatch, capsys):
    """Run a command line in the folder of a new institution, and return what it printed."""
    make_site(tmp_path, budget="epsilon = 5", rules="approval_above_epsilon = 2")
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return run


def _command_lines(commands, prefix=""):
    for name, entry in commands.items():
        if isinstance(entry, Group):
            yield from _command_lines(entry.commands, f"{prefix}{name} ")
        else:
            yield prefix + name


def test_every_command_has_help_and_takes_json(dpsurv):
    for commands in PANELS.values():
        for line in _command_lines(commands):
            assert "--json" in dpsurv(f"{line} --help"), line


def test_help_loads_no_heavy_library():
    script = (
        "import sys, contextlib; from dpsurv_gateway.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "assert not {'numpy', 'sqlalchemy', 'polars', 'pydantic', 'opendp'} & set(sys.modules)"
    )
    assert (
        b"Usage"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    )


def test_an_analyst_runs_the_tests_and_an_auditor_reads_the_spend(dpsurv):
    ratio = "likelihood-ratio-test breast --beta0 age=0 --beta1 age=0.03 --method exact"
    assert dpsurv(f"{ratio} --epsilon 0.5 --json")["method"] == "exact"
    score = "score_test breast --beta0 age=0 --beta0 'therapy[hormonal]=0' --epsilon 1.5"
    assert "rejected the null" in dpsurv(score)
    assert "Replay" in dpsurv(score)
    assert dpsurv("two-sample-test breast therapy --epsilon 0.25 --json")["cost"]["epsilon"] == 0.25
    assert dpsurv("budget breast --json")["spent"]["exact"] == "2.25"
    assert "45.0% is used" in dpsurv("budget")
    assert "score_test at epsilon 1.5" in dpsurv("audit log --kind charge")
    assert "waits for a steward" in dpsurv("policy show")
    key = dpsurv("audit export chain.jsonl --json")["public_key"]
    assert "45.0%" in dpsurv(f"audit verify chain.jsonl --public-key {key}")
    assert "exists" in dpsurv("audit export chain.jsonl", 1)


def test_each_kind_of_refusal_has_its_exit_status(dpsurv):
    ask = "logrank-test breast --by therapy --epsilon"
    assert "epsilon: " in dpsurv(f"{ask} 0,5", 2)
    assert dpsurv(f"{ask} 6 --json", 3)["error"] == "PolicyViolation"
    dpsurv("set-reserve breast --epsilon 4.5 --reason 'for next year'")
    assert "outside its reserve" in dpsurv(f"{ask} 1", 4)
    assert "dpsurv init" in dpsurv("budget --config nowhere.toml", 2)


def test_curves_are_read_and_saved_from_one_release(dpsurv, tmp_path):
    ask = "kaplan-meier breast therapy --epsilon 1"
    for bad in "--at 500", "--tau 0", "--plot no/where.png", "--plot curve.bmp", "--csv no/t.csv":
        dpsurv(f"{ask} {bad}", 2)
    assert dpsurv("budget breast --json")["spent"]["exact"] == "0"
    shown = dpsurv(f"{ask} --at 12 --at 60 --tau 60 --plot km.png --csv km.csv --methods --json")
    assert [row["time"] for row in shown["at"]] == [12, 60, 12, 60]
    assert shown["restricted_mean_difference"][0]["difference"] > 0
    assert shown["receipt"] in shown["methods"]
    assert (tmp_path / "km.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "km.csv").read_text().startswith("group,time,")


def test_plan_and_practice_cost_nothing(dpsurv, tmp_path):
    assert dpsurv("plan cox breast therapy age --epsilon 1 --json")["share"] == 0.2
    assumed = "--people 3000 --hazard-ratio 'therapy[hormonal]=0.3'"
    planned = dpsurv(f"plan logrank-test breast therapy --epsilon 1 {assumed} --json")
    assert planned["expected"][0]["power"] > 0.9
    request = '[[request]]\nanalysis = "describe"\nepsilon = 2\nfresh = true\n'
    (tmp_path / "batch.toml").write_text(request * 3)
    assert "Not allowed" in dpsurv("plan batch breast batch.toml")
    assert "PRACTICE" in dpsurv("practice describe breast age therapy --epsilon 1")
    assert dpsurv("audit log --kind load --json")["entries"] == []


def test_a_steward_admits_a_user_and_approves_their_request(dpsurv):
    dpsurv("user add analyst-1 --roles analyst --datasets breast")
    token = dpsurv("token issue analyst-1 --days 1 --json")["token"]
    assert dpsurv(f"token revoke {token['id']} --json")["revoked"]
    project = "--dataset breast --members analyst-1 --protocol P-1 --ends 2999-01-01 --epsilon 4"
    dpsurv(f"project add trial {project}")
    ask = "logrank-test breast therapy --epsilon 3 --project trial --acting-as analyst-1"
    assert "waits for a steward" in dpsurv(ask, 3)
    (waiting,) = dpsurv("approval list --state pending --json")
    assert "other than its author" in dpsurv(
        f"approval approve {waiting['id']} --acting-as analyst-1", 2
    )
    dpsurv(f"approval approve {waiting['id']}")
    receipt = dpsurv(f"{ask} --json")["receipt"]
    (release,) = dpsurv("releases --json")
    assert receipt in dpsurv(f"release {release['id']}")
    assert dpsurv("project list --json")[0]["spent"] == "3"
    assert dpsurv("user change analyst-1 --disabled --json")["disabled"]


def test_users_text_cannot_drive_the_terminal(dpsurv):
    dpsurv("logrank-test breast therapy --epsilon 1 --purpose '\x1b[2J[bold]x'")
    for line in "releases", "audit log":
        assert "\x1b" not in dpsurv(line)
    assert "[bold]x" in dpsurv("releases")
    assert "\x1b" not in dpsurv("logrank-test breast '\x1b[2J' --epsilon 1", 2)


def test_a_test_runs_across_two_configurations(dpsurv, tmp_path):
    make_site(tmp_path / "b", hazard=3, seed=1)
    sites = "--site dpsurv.toml --site b/dpsurv.toml --dataset breast"
    result = dpsurv(f"across-sites two-sample-test {sites} --epsilon 1 --epsilon 0.5 --json")
    assert [site["cost"]["epsilon"] for site in result["sites"]] == [1, 0.5]
    assert "rejected" in dpsurv(f"across-sites logrank-test {sites} --epsilon 1")


def test_the_demo_meets_both_refusals_and_verifies(dpsurv):
    tour = dpsurv("demo --json")
    errors = [step["outcome"].get("error") for step in tour["steps"]]
    assert list(filter(None, errors)) == ["PolicyViolation", "BudgetExceeded"]
    assert tour["verified"]["accounts"][0]["spent"] == "3"
    dpsurv("demo --folder kept")
    assert "not empty" in dpsurv("demo --folder kept", 2)


def test_a_typed_option_beats_the_environment(dpsurv, monkeypatch):
    assert "--token is for a server" in dpsurv("budget breast --token mine", 2)
    assert "not both" in dpsurv("budget breast --config dpsurv.toml --server nowhere", 2)
    monkeypatch.setenv("DPSURV_SERVER", "not a URL")
    assert "a server needs a token" in dpsurv("budget breast", 1)
    assert "Budget of breast" in dpsurv("budget breast --config dpsurv.toml")
    assert "Verified" in dpsurv("audit verify --config dpsurv.toml")


def test_a_budget_that_the_policy_undercuts_is_pointed_out(dpsurv, tmp_path):
    write_config(tmp_path, budget="epsilon = 50, delta = 1e-4")
    assert "delta 0.0001 is above" in dpsurv("check", 1)
    assert not (tmp_path / "ledger.db").exists()
    assert "policy stops spending at epsilon 20" in dpsurv("budget breast")
