import pytest

from tests.institutions import make_site
from tests.server.harness import threaded


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for a module, on which a request above epsilon 2 needs approval."""
    folder = tmp_path_factory.mktemp("site")
    terms = {"budget": "epsilon = 20", "rules": "approval_above_epsilon = 2"}
    with threaded(make_site(folder, 500, **terms)) as running:
        yield running


@pytest.fixture(scope="module")
def token(server):
    return server.admit("ann", roles=("analyst", "steward", "auditor"))
