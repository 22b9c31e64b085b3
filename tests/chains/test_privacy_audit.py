"""A quick privacy audit of every analysis, and proof that the audit can fail."""

import numpy as np
import pytest

from benchmarks.audit_bounds import attack_bound, rate_bound
from benchmarks.audit_runs import CANDIDATES, Audit, halve_noise
from benchmarks.privacy_audit import CHARGES, cases
from dpsurv_gateway.chains.rounds import Noisy, Rounds
from dpsurv_gateway.privacy import Noise

CASES = {case.name: case for case in cases()}
# An early death and a survivor, both far from the others.
FEW = [CANDIDATES[3], CANDIDATES[-1]]
each_noise = pytest.mark.parametrize("noise", CHARGES)


@each_noise
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_rounds_keep_their_maps_and_scales_and_add_up_to_the_price(case, noise):
    query = case.query(noise)
    neighbours = Audit(query).worst_neighbours(FEW)
    found = Audit(query).findings(neighbours, runs=5)
    # Reaching over half of a map means that these neighbours would expose halved noise.
    assert 0.5 < found.worst_round <= 1 + 1e-9
    assert found.spent == pytest.approx((1, 1), rel=1e-9)
    assert found.scales_fit


@each_noise
@pytest.mark.parametrize("name", ["likelihood_ratio_test-exact", "logrank_test-bounded"])
def test_halved_noise_is_caught(name, noise):
    query = CASES[name].query(noise)
    found = Audit(query, halve_noise).findings(Audit(query).worst_neighbours(FEW), runs=5)
    assert "worst_round" in found.alarms()


@each_noise
def test_noise_under_its_stated_scale_is_caught(noise, monkeypatch):
    release = Rounds.release

    def overstated(rounds, statistic, share):
        values, drawn = release(rounds, halve_noise(statistic), share)
        return Noisy(values, Noise(drawn.kind, 2 * drawn.scale))

    monkeypatch.setattr(Rounds, "release", overstated)
    audit = Audit(CASES["site_curve-exact"].query(noise))
    assert "scale" in audit.findings(audit.worst_neighbours(FEW), runs=10).alarms()


def test_the_limits_are_clopper_and_pearsons():
    # R: binom.test(60, 100)$conf.int[1] and binom.test(10, 100)$conf.int[2]
    assert rate_bound(60, 10, 100, "laplace") == pytest.approx(np.log(0.4972092 / 0.1762226))
    assert rate_bound(0, 100, 100, "laplace") == rate_bound(0, 100, 100, "gaussian") == 0


@pytest.mark.parametrize(("noise", "loss"), [("laplace", 1), ("gaussian", 0.5)])
def test_the_attack_nearly_reaches_a_known_loss(noise, loss):
    rng = np.random.default_rng(0)
    scores = (rng.laplace if noise == "laplace" else rng.normal)(size=(2, 20_000, 3))
    assert attack_bound(scores, noise) == 0
    scores[0, :, 1] -= 1
    assert 0.85 * loss < attack_bound(scores, noise) <= loss
