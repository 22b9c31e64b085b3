import subprocess
import sys
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opendp.combinators import make_zCDP_to_approxDP
from opendp.domains import atom_domain
from opendp.measurements import make_user_measurement
from opendp.measures import zero_concentrated_divergence
from opendp.metrics import absolute_distance
from opendp.mod import enable_features

from accountant.amounts import Budget
from accountant.errors import Invalid

epsilons = st.decimals("0.0001", "1e9", places=12) | st.decimals("0.0001", "20", places=4)
deltas = st.sampled_from(["1e-100", "1e-12", "1e-6", "0.001", "0.5"])


def opendp_delta(rho, epsilon):
    enable_features("contrib", "honest-but-curious")
    space = atom_domain(T=float, nan=False), absolute_distance(T=float)
    costing = make_user_measurement(*space, zero_concentrated_divergence(), float, float)
    return make_zCDP_to_approxDP(costing).map(rho).delta(float(epsilon))


@pytest.mark.parametrize("delta", [1e-12, 1e-6, 1e-2])
@pytest.mark.parametrize("epsilon", [0.0001, 0.01, 0.5, 1, 10, 1000, 1e6])
def test_rho_is_the_most_that_opendp_grants(epsilon, delta):
    rho = Budget(1, delta).price(epsilon).loss
    assert opendp_delta(rho, epsilon) <= delta < opendp_delta(rho * 1.00001, epsilon)


def test_known_figures():
    budget = Budget(10, 1e-6)
    assert float(budget.total) == pytest.approx(1.539, abs=5e-4)
    assert budget.fits(budget.total, 1) == 63
    assert budget.price(1, "laplace").amount == Decimal("0.5")
    assert Budget(1).fits(Budget(1).total, 0.1) == 10


@settings(derandomize=True, max_examples=100, deadline=None)
@given(epsilons, deltas | st.none())
def test_a_request_fits_a_budget_of_its_own_size_exactly_once(epsilon, delta):
    budget = Budget(epsilon, delta)
    price = budget.price(epsilon)
    assert price.amount == budget.total == Budget(7, delta).amount(epsilon)
    assert price.amount * Decimal("0.999999999") < Fraction(price.loss) <= price.amount
    assert budget.epsilon_of(budget.total) == pytest.approx(float(epsilon), rel=1e-4)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(epsilons)
def test_laplace_noise_under_a_delta_is_charged_at_least_half_its_square(epsilon):
    price = Budget(1, 1e-6).price(epsilon, "laplace")
    assert 0 <= Fraction(price.amount) - Fraction(epsilon) ** 2 / 2 < Fraction(1, 10**18)
    assert price.loss <= epsilon


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.decimals("1e-6", "1e4", places=18), st.sampled_from(["gaussian", "laplace"]))
def test_the_advised_epsilon_fits_and_is_nearly_the_largest(amount, noise):
    budget = Budget(1, 1e-6)
    advised = budget.largest_epsilon(amount, noise)
    assert budget.fits(amount, advised, noise) == 1
    assert budget.fits(amount, round(advised * Decimal("1.0001"), 12), noise) == 0


def test_the_callers_decimal_context_changes_nothing():
    with localcontext(prec=3):
        price = Budget("12.345678", 3e-7).price("1.2345678", "laplace")
    assert price.amount == Fraction("1.2345678") ** 2 / 2


@pytest.mark.parametrize(
    "epsilon", [0, -1, float("nan"), float("inf"), "1e309", "1e-13", "one", True, "1e-999999999"]
)
def test_bad_epsilons_are_refused(epsilon):
    with pytest.raises(Invalid, match="epsilon"):
        Budget(1).price(epsilon)


@pytest.mark.parametrize("delta", [1, -1e-6, float("nan"), "1e-400"])
def test_bad_deltas_are_refused(delta):
    with pytest.raises(Invalid, match="delta"):
        Budget(1, delta)


def test_a_pure_budget_buys_no_gaussian_noise():
    with pytest.raises(Invalid, match="needs a budget with a delta"):
        Budget(1).price(1, "gaussian")


def test_amounts_import_no_library():
    heavy = "{'sqlalchemy', 'opendp', 'pydantic', 'numpy'}"
    script = f"import sys, accountant.amounts; sys.exit(len({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
