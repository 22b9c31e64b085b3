import csv
import io
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from matplotlib.text import Text
from rich.console import Console

from dpsurv_gateway import display, plots
from dpsurv_gateway.results import PRACTICE_MARK, Cost, TestResult

AWKWARD = "[/b]<i>\x1b[2J$\\nope{$"


def outcome(**changes):
    fields = {
        "test": "Log-rank test",
        "method": "bounded",
        "reject": True,
        "statistic": 23.6912,
        "threshold": 3.8415,
        "p_value": 1e-6,
        "alpha": 0.05,
        "ties": "Breslow",
        "grid": "deciles",
        "dataset": "breast",
        "complete_cases": ("therapy",),
        "cost": Cost(epsilon=0.5, delta=1e-6, rho=0.0066, noise="gaussian"),
        "receipt": "7-" + "f" * 200,
        "released_at": datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC),
    }
    return TestResult(**fields | changes)


def rendered(renderable):
    console = Console(file=io.StringIO(), width=200, color_system=None)
    console.print(renderable)
    return console.file.getvalue()


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=40)
    return "\n".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "rejected the null hypothesis at level 0.05"),
        ({"reject": False}, "did not reject the null hypothesis"),
        ({"alpha": None}, "chose the alternative over"),
        ({"alpha": None, "reject": False}, "chose the null hypothesis over"),
        ({"replay": True}, "Replay of the stored release of 2026-03-04 05:06:07 UTC"),
        ({"notes": ("Few events.",)}, "Note: Few events."),
    ],
)
def test_every_form_says_what_happened(changes, words):
    result = outcome(**changes)
    for form in (str(result), repr(result), rendered(result), result._repr_html_()):
        assert words in form
        assert "epsilon 0.5, delta 1e-06" in form
        assert "PRACTICE" not in form
    assert result.receipt in str(result)


def test_the_methods_sentence_is_complete():
    result = outcome(where="age >= 50")
    parts = ("Breslow", "deciles", "age >= 50", "complete cases for therapy", "epsilon 0.5")
    assert all(part in result.methods() for part in (*parts, result.receipt))


def test_exports_keep_full_precision(tmp_path):
    result = outcome()
    assert TestResult.model_validate_json(result.to_json()) == result
    assert result.summary["statistic"].item() == 23.6912
    result.to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == result.to_csv()
    assert next(csv.DictReader(io.StringIO(result.to_csv())))["statistic"] == "23.6912"


def test_practice_is_marked_in_every_form(trial):
    result = trial().kaplan_meier(epsilon=1)
    forms = (str(result), result._repr_html_(), result.to_csv(), result.methods())
    assert all(PRACTICE_MARK in form for form in (*forms, texts(result.plot())))


def test_a_level_name_stays_text(trial):
    result = trial(levels=(AWKWARD, "_b")).nelson_aalen("arm", epsilon=1)
    for form in (str(result), rendered(result), texts(result.plot())):
        assert "[/b]<i>\\x1b[2J$\\nope{$" in form
        assert "\x1b" not in form
    assert "<i>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("text", "written"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-2", "'-2"), ("a;=b", "a;'=b"), ("a-b", "a-b")],
)
def test_csv_text_is_no_formula(text, written):
    rows = list(csv.reader(io.StringIO(display.csv_text([{text: text, "n": -2.5}]))))
    assert rows == [[written, "n"], [written, "-2.5"]]


def test_a_table_formats_each_kind_of_value():
    rows = [
        {"n": 12345, "x": 0.12345, "p_value": 1e-9, "ok": True, "spent": Decimal("0.10")},
        {"n": None, "x": 3e-7, "p_value": 0.04321, "ok": False, "late": ("a", "b")},
    ]
    _, _, first, second = rendered(display.table(rows)).splitlines()
    assert first.split() == ["12,345", "0.1235", "<0.0001", "yes", "0.10"]
    assert second.split() == ["3.00e-07", "0.0432", "no", "a,", "b"]


def test_a_curve_is_drawn_above_its_numbers_at_risk(trial):
    figure = trial().kaplan_meier("arm", epsilon=100_000).plot()
    curves, table = figure.axes
    assert len(curves.lines) == len(curves.collections) == 2
    assert [t.get_text() for t in table.texts if t.get_position()[0] == 0] == ["300", "300"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_forest_plot_takes_unbounded_intervals():
    estimates = [
        plots.Estimate(AWKWARD, 1.5, 1.2, 1.9, 0.001),
        plots.Estimate("wide", 2.0, 1e-30, None),
        plots.Estimate("unknown", None, None, None),
    ]
    figure = plots.forest(outcome(), estimates)
    assert figure.axes[0].get_xscale() == "log"
    assert all(part in texts(figure) for part in ("1.50 (1.20 to 1.90)", "to ∞", "not estimable"))


def test_results_import_nothing_heavy():
    code = "import sys, dpsurv_gateway.results; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"polars", "rich", "matplotlib"} & set(loaded.stdout.split())
