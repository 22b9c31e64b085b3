"""The manual's code is run, and its links are followed."""

import re
import shlex
from pathlib import Path

import pytest

from dpsurv_gateway.cli import main

ROOT = Path(__file__).parents[2]


def run_page(page):
    """Run a page's `dpsurv` commands, then its Python, and return the names that it defined."""
    text = (ROOT / page).read_text()
    for line in re.findall(r"^dpsurv (.*?)(?: +#.*)?$", text, re.MULTILINE):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        assert stopped.value.code == 0, line
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    return names


def test_the_tutorial_finds_the_confounding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page("docs/tutorial.md")
    untreated, treated = names["curves"].at([60])["survival"]
    assert treated < untreated
    assert names["fit"].summary["hazard_ratio"][0] < 1
    assert all((tmp_path / name).stat().st_size for name in ("survival.png", "forest.png"))


def test_the_readme_s_example_gets_a_receipt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page("README.md")
    names["gateway"].close()
    assert names["fit"].receipt


def test_every_link_leads_to_a_file():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
