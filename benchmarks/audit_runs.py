"""Run a measurement on neighbouring registries, and record what each round lets out."""

import time
from collections import defaultdict
from copy import copy
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from opendp.transformations import make_user_transformation

from benchmarks import audit_bounds
from benchmarks.audit_bounds import NORM, loss_of_shift
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.results import Result
from dpsurv_gateway.schema import CENSORED, COMPETING, EVENT, Category, Number, Schema

PEOPLE = 1000
SCHEMA = Schema(
    max_people=PEOPLE + 1,
    horizon=1,
    competing_risks=True,
    columns={"arm": Category(levels=("a", "b")), "x": Number(bounds=(0, 1))},
)
# Someone to add, as (time, status, arm, x).
CANDIDATES = list(product((0.01, 0.3, 0.7, 1), (EVENT, CENSORED), (0, 1), (0, 1)))
ROUNDING = 1e-9
MAX_FEATURES = 40


def registries():
    """Rows of (time, status, arm, x), each set the worst known for some statistic."""
    rng, arm = np.random.default_rng(0), np.arange(PEOPLE) % 2
    spread, zeros = np.linspace(0.001, 0.9, PEOPLE), np.zeros(PEOPLE)
    statuses = rng.choice([EVENT, CENSORED, COMPETING], PEOPLE, p=[0.7, 0.2, 0.1])
    early = np.where(spread < 0.55, 0.01 + spread / 1000, 1)
    columns = {
        "ordinary": (spread, statuses, arm, rng.beta(4, 4, PEOPLE)),
        "everyone in one corner": (spread, zeros + EVENT, zeros, zeros),
        "early deaths": (early, np.where(early < 1, EVENT, CENSORED), arm, zeros),
    }
    return [np.column_stack(registry) for registry in columns.values()]


def people_of(schema, rows):
    exit_, status, arm, x = rows.T
    entry = exit_ * x / 2 if schema.delayed_entry else None
    return People.from_arrays(schema, exit_, status, {"arm": arm, "x": x}, entry)


def halve_noise(statistic):
    """Claim half the sensitivity. OpenDP trusts the claim, so it draws half the noise."""
    space = statistic.output_space
    dtype = np.int64 if "i64" in str(statistic.output_domain) else np.float64
    return statistic >> make_user_transformation(
        *space, *space, lambda value: np.array(value, dtype)[()], lambda d: type(d)(d / 2)
    )


class Round(NamedTuple):
    statistic: object
    values: np.ndarray
    scale: float

    def exact(self, cohort):
        """The statistic before noise, in units of the noise's stated scale."""
        return np.array(self.statistic(cohort), float, ndmin=1) / self.scale


class Findings(NamedTuple):
    """Losses are multiples of the charge, so that none of the first four may pass 1."""

    release: float
    """A lower bound from the result alone."""
    transcript: float
    """A lower bound from every round's noisy output."""
    shifts: float
    """A lower bound from how far the rounds' statistics move, and their measured noise."""
    worst_round: float
    """The largest move of a statistic, over its stability map."""
    spent: tuple[float, float]
    """The least and the most that a run's rounds add up to."""
    scale: float
    """The measured noise over the stated noise."""
    scales_fit: bool
    runs: int

    def alarms(self):
        names = ("release", "transcript", "shifts", "worst_round")
        raised = [name for name in names if getattr(self, name) > 1 + ROUNDING]
        raised += ["spent"] * any(abs(total - 1) > ROUNDING for total in self.spent)
        return raised + ["scale"] * (not self.scales_fit)


class Audit:
    """One query, built as the gateway builds it. `tamper` changes each round's statistic."""

    def __init__(self, query, tamper=lambda statistic: statistic):
        self._query, self._tamper = query, tamper
        self._measurement = query.build()
        self._kind, self._charge = query.price.noise, float(query.price.amount)

    def run(self, people):
        rounds, release = [], Rounds.release

        def recorded(self_, statistic, share):
            statistic = self._tamper(statistic)
            noisy = release(self_, statistic, share)
            rounds.append(Round(statistic, noisy.values.copy(), noisy.noise.scale))
            return noisy

        with patch.object(Rounds, "release", recorded):
            return self._query.run(self._measurement, people), rounds

    def _as_measured(self, people):
        """The cohort that the measurement gets, after the query's own preparation."""
        seen = []
        self._query.run(lambda cohort: seen.append(copy(cohort)) or Result(), people)
        return seen[0]

    def worst_neighbours(self, candidates=CANDIDATES):
        """The registry and the added person that move a trial run's statistics furthest."""
        schema, pairs = self._query.schema, []
        for rows in registries():
            without = people_of(schema, rows)
            rounds = self.run(without)[1]
            before = np.concatenate([r.exact(self._as_measured(without)) for r in rounds])
            for person in candidates:
                with_ = people_of(schema, np.vstack((rows, person)))
                measured = self._as_measured(with_)
                shift = np.concatenate([r.exact(measured) for r in rounds]) - before
                # Of two equal losses, the one in fewer coordinates is easier to show.
                pairs.append((loss_of_shift(shift, self._kind) + shift @ shift, without, with_))
        return max(pairs, key=lambda pair: pair[0])[1:]

    def findings(self, neighbours, runs, seconds=0):
        """Make `runs` runs on each registry, and more until `seconds` of CPU time have gone."""
        kind, norm, end = self._kind, NORM[self._kind], time.process_time() + seconds
        results, ratios, draws = ([], []), ([], []), defaultdict(list)
        losses, spent, worst = [], [], 0
        measured = [self._as_measured(people) for people in neighbours]
        while len(results[0]) < runs or time.process_time() < end:
            for side, people in enumerate(neighbours):
                result, rounds = self.run(people)
                log_ratio = loss = cost = 0
                for position, round_ in enumerate(rounds):
                    residuals = [round_.values / round_.scale - round_.exact(c) for c in measured]
                    draws[position].append(residuals[side])
                    log_ratio += np.subtract(*(loss_of_shift(r, kind) for r in residuals))
                    moved = loss_of_shift(np.subtract(*residuals), kind)
                    allowed = loss_of_shift(round_.statistic.map(1) / round_.scale, kind)
                    loss, cost = loss + moved, cost + allowed
                    worst = max(worst, (moved / allowed) ** (1 / norm))
                results[side].append(dict(_numbers(result.model_dump())))
                ratios[side].append([log_ratio])
                losses.append(loss)
                spent.append(cost / self._charge)
        by_round = [np.concatenate(parts) for parts in draws.values()]
        scale, at_most = audit_bounds.measured_scale(np.concatenate(by_round), kind)
        return Findings(
            release=audit_bounds.attack_bound(_features(results), kind) / self._charge,
            transcript=audit_bounds.attack_bound(np.array(ratios), kind) / self._charge,
            shifts=float(np.mean(losses) / at_most**norm / self._charge),
            worst_round=worst,
            spent=(min(spent), max(spent)),
            scale=float(scale),
            scales_fit=all(audit_bounds.has_unit_scale(part, kind) for part in by_round),
            runs=len(results[0]),
        )


def _numbers(value, path=()):
    """Every number in a result, by where it stands."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(item, (*path, key))
    elif isinstance(value, int | float):
        yield path, value


def _features(results):
    """The numbers that differ most between the registries in the training runs."""
    paths = list(results[0][0])
    table = np.array([[[run.get(path, 0) for path in paths] for run in side] for side in results])
    training = table[:, : int(audit_bounds.TRAINING_SHARE * table.shape[1])]
    gap = np.abs(np.subtract(*training.mean(axis=1))) / (training.std(axis=(0, 1)) + 1e-12)
    return table[..., np.argsort(-gap)[:MAX_FEATURES]]
