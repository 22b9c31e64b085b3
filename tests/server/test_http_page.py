"""The calls in docs/http.md are run as they stand, and the page and spec are held to the code."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from jsonschema_rs import Draft202012Validator

from dpsurv_gateway import wire
from dpsurv_gateway.analyses import CATALOG
from dpsurv_gateway.cli import main
from dpsurv_gateway.operations import OPERATIONS
from dpsurv_gateway.settings import OidcSettings, ServerSettings
from tests.institutions import REQUESTS, make_site

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "http.md").read_text()


def snippet(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def released(server, token, monkeypatch):
    """The page's test, made by its Python. The other languages then get this as a replay."""
    monkeypatch.setenv("DPSURV_SERVER", server.url)
    monkeypatch.setenv("DPSURV_TOKEN", token)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(snippet("python"), names := {})
    return names["test"]


def needs(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is missing")


def test_curl(released):
    needs("curl")
    answer = json.loads(subprocess.check_output(["sh", "-c", snippet("sh")]))
    assert answer["replay"] and answer["statistic"] == released.statistic


def test_r(released):
    needs("Rscript")
    refused = 'tryCatch(analyse("breast", "cox", terms = "ward", epsilon = 1), error = print)'
    printed = subprocess.check_output(["Rscript", "-"], input=snippet("r") + refused, text=True)
    p_value, receipt = printed.split()[:2]
    assert float(p_value) == pytest.approx(released.p_value, rel=1e-5)
    assert receipt.startswith("receipt.") and "therapy[hormonal]" in printed
    assert "InvalidRequest: unknown" in printed


def test_the_pages_list_every_route_error_and_setting():
    assert set(re.findall(r"`([A-Z]+) (/.*?)`", PAGE)) == {
        (operation.verb, operation.path) for operation in OPERATIONS.values()
    }
    for error, status in wire.STATUSES.items():
        assert re.search(rf"^\|[\d, ]*{status}.*`{error.__name__}`", PAGE, re.MULTILINE), error
    deploying = (DOCS / "deploying.md").read_text()
    for key in (*ServerSettings.model_fields, *OidcSettings.model_fields):
        assert re.search(rf"\b{key}\b", deploying), key


def test_each_analysis_has_a_path_whose_schemas_fit_a_real_call(server, token):
    spec = server.http.get("/openapi.json").json()

    def fits(part, value):
        schema = part["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": spec["components"]}).is_valid(value)

    for name in CATALOG:
        path = f"/v1/datasets/{{dataset}}/analyses/{name}"
        described, request = spec["paths"][path]["post"], REQUESTS[name] | {"epsilon": 0.5}
        answer = server.send(token, "POST", path.format(dataset="breast"), json=request).json()
        assert fits(described["requestBody"], request), name
        assert not fits(described["requestBody"], request | {"seed": 1}), name
        assert fits(described["responses"]["200"], answer), name
    assert server.http.get("/docs").status_code == server.http.get("/redoc").status_code == 404


def test_the_commands_in_the_deployment_guide_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(make_site(tmp_path, 200).parent)
    guide = (DOCS / "deploying.md").read_text()
    # `serve` has tests of its own, and an ID stands for one that the steward looks up.
    lines = re.findall(r"^dpsurv (?!serve|.* ID$)(.*?)(?: +#.*)?$", guide, re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        assert stopped.value.code == 0, capsys.readouterr().err
