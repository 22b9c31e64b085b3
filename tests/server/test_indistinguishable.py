"""The parts of benchmarks/http_privacy.py that need no clock."""

import numpy as np

from benchmarks import http_privacy
from tests.server.harness import threaded


def test_status_headers_errors_and_fields_do_not_depend_on_who_is_in_the_registry(tmp_path):
    config, token = http_privacy.write_site(tmp_path, 300)
    with threaded(config) as server:
        server.http.headers["authorization"] = f"Bearer {token}"
        full, *others = (http_privacy.outlines(server.http, d) for d in http_privacy.REGISTRIES)
    assert {status for status, _, _ in full} == {200, 400, 403}
    assert others == [full] * 3


def test_the_classifiers_see_a_shift_or_a_spread_and_nothing_in_noise():
    rng = np.random.default_rng(0)
    sides, noise = rng.permutation(np.arange(1000) % 2), rng.normal(size=1000)
    assert http_privacy.share_right(noise, sides) <= http_privacy.MOST_RIGHT
    assert http_privacy.share_right(noise - sides, sides) > 0.65
    assert http_privacy.share_right(noise * (1 + 2 * sides), sides) > 0.65
