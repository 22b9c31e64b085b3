import shlex
from contextlib import ExitStack

import pytest

from dpsurv_gateway.cli import main
from tests.console.sites import Site


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture
def shell(site, monkeypatch, capsys):
    """Run `dpsurv` in the site's folder, and return its exit code and all that it printed."""
    monkeypatch.chdir(site.folder)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return stopped.value.code, "".join(capsys.readouterr())

    return run
