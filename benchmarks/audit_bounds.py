"""What repeated runs on two neighbouring registries prove about a privacy loss.

A loss is epsilon for Laplace noise and rho for Gaussian noise.
"""

import numpy as np
from scipy.special import betaincinv, gammainc, gammaincc, gammaincinv, ndtri

NORM = {"laplace": 1, "gaussian": 2}
CONFIDENCE = 0.95
TRAINING_SHARE = 0.2
# The chance that a check of the noise's scale blames a correct build.
FALSE_ALARM = 1e-9


def loss_of_shift(shift, kind):
    """The loss of a statistic that moves by `shift`, in units of its noise's scale."""
    return float(np.sum(np.abs(shift) ** NORM[kind]) / NORM[kind])


def rate_bound(hits, false_hits, runs, kind):
    """The least loss that lets an event be this much likelier on one registry than the other.

    The rates are Clopper-Pearson limits. Gaussian rounds that add up to rho keep the two rates
    within sqrt(2 rho) of each other on the probit scale.
    """
    tail = (1 - CONFIDENCE) / 2
    rate = np.where(hits > 0, betaincinv(hits, runs - hits + 1, tail), 1e-300)
    false_rate = np.where(
        false_hits < runs, betaincinv(false_hits + 1, runs - false_hits, 1 - tail), 1
    )
    if kind == "laplace":
        return np.maximum(np.log(rate / false_rate), 0)
    return np.maximum(ndtri(rate) - ndtri(false_rate), 0) ** 2 / 2


def attack_bound(scores, kind):
    """A lower confidence bound on the loss, from `scores` of shape (2 registries, runs, features).

    The first runs choose a feature, a threshold and a direction. The rest judge that one choice.
    """
    training, held_out = np.split(scores, [int(TRAINING_SHARE * scores.shape[1])], axis=1)
    best = -np.inf, None
    for feature in range(scores.shape[2]):
        for sign in (1, -1):
            values = sign * training[..., feature]
            # Far in a tail, a threshold that did well in training mostly did so by chance.
            cuts = np.quantile(values, np.linspace(0.3, 0.85, 12), method="lower")
            counts = (values[..., None] >= cuts).sum(axis=1)
            for likelier in (0, 1):
                hits, false_hits = counts[likelier], counts[1 - likelier]
                bounds = rate_bound(hits, false_hits, values.shape[1], kind)
                merit = bounds + 1e-6 * (hits - false_hits)
                if merit.max() > best[0]:
                    best = merit.max(), (feature, sign, cuts[merit.argmax()], likelier)
    feature, sign, cut, likelier = best[1]
    counts = (sign * held_out[..., feature] >= cut).sum(axis=1)
    return float(rate_bound(counts[likelier], counts[1 - likelier], held_out.shape[1], kind))


def _gamma(draws, kind):
    """At scale 1, the draws' total loss has a gamma law of this shape."""
    return len(draws) / NORM[kind], loss_of_shift(draws, kind)


def has_unit_scale(draws, kind):
    shape, total = _gamma(draws, kind)
    return min(gammainc(shape, total), gammaincc(shape, total)) > FALSE_ALARM / 2


def measured_scale(draws, kind):
    """The draws' scale, and an upper limit that is wrong with the chance `FALSE_ALARM`."""
    shape, total = _gamma(draws, kind)
    return (total / np.array([shape, gammaincinv(shape, FALSE_ALARM)])) ** (1 / NORM[kind])
