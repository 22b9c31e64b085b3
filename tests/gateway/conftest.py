from contextlib import ExitStack

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway.operations import EVERYONE
from tests.institutions import make_site
from tests.serving import admit, serving


@pytest.fixture(params=["open", "connect"])
def enter(request, tmp_path):
    """Make an institution, and enter it with every role: in this process, or through a server."""
    with ExitStack() as stack:

        def enter(**site):
            config = make_site(tmp_path, **site)
            if request.param == "open":
                return stack.enter_context(dpsurv.open(config))
            token = admit(config, "all-roles", EVERYONE)
            return stack.enter_context(stack.enter_context(serving(config)).connect(token))

        yield enter
