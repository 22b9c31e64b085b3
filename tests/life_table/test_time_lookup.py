import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dpsurv_gateway.chains.time_lookup import Intervals, Polyline


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.sets(st.floats(1e-9, 1e4), min_size=1, max_size=30))
def test_intervals_equal_a_binary_search_on_and_beside_every_edge(right_edges):
    edges = np.array([0, *sorted(right_edges)])
    times = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 1e9), 2 * edges])
    assert (Intervals(edges).index(times) == np.searchsorted(edges[1:], times)).all()


def test_polylines_equal_interpolation():
    rng = np.random.default_rng(0)
    knots, values = np.linspace(0, 2, 40) ** 3, rng.normal(size=(2, 40))
    times = np.concatenate([knots, rng.uniform(0, 10, 500)])
    expected = [np.interp(times, knots, line) for line in values]
    np.testing.assert_allclose(Polyline(knots, values)(times), expected, atol=1e-10)
