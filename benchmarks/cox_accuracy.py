"""How close `cox` comes to the truth in simulation, and to the ordinary fit on real data.

Every run is the product's own measurement with OpenDP's noise.
"""

from functools import cache, partial

import numpy as np
from statsmodels.duration.hazard_regression import PHReg

from benchmarks.scenarios import DELTA, design_p
from benchmarks.simulation import chosen, markdown, measure, options, saved
from dpsurv_gateway.analyses.cox import ANALYSIS, CoxRequest
from dpsurv_gateway.chains.cohort import Cohort, People
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.schema import Category, Number, Schema
from tests.real_data import NAMES, real_set

BETA = np.array([0.0, 0.5, 0.8])
# (1, 0.001)-DP for replacing a person, which is one removal and one addition.
REPLACING = Privacy("gaussian", 0.01485)
# Runs at epsilon 1,000 take more rounds, and vary less.
AMPLE_RUNS_SHARE = 4


def _values(result, field, missing):
    values = (getattr(coefficient, field) for coefficient in result.coefficients)
    return np.array([missing if value is None else value for value in values])


def _covers(result, beta):
    ratio = np.exp(beta)
    return (_values(result, "lower", 0) <= ratio) & (ratio <= _values(result, "upper", np.inf))


def squared_error(n, runs):
    rng, errors = np.random.default_rng(), []
    for _ in range(runs):
        schema, people = design_p(rng, n, BETA)
        request = CoxRequest(terms=tuple(schema.columns), epsilon=1)
        result = ANALYSIS.measurement(request, schema, REPLACING)(Cohort(people))
        errors.append(np.sum((_values(result, "coef", 0) - BETA) ** 2))
    return {"mean": np.mean(errors), "error": np.std(errors) / np.sqrt(runs)}


@cache
def ordinary_fit(name):
    """Breslow's coefficients and standard errors. BFGS, since plain Newton diverges on flchain."""
    frame = real_set(name).frame
    x = frame.iloc[:, 2:].to_numpy()
    model = PHReg(frame.time.to_numpy(), (x - x.mean(0)) / x.std(0), frame.event.to_numpy())
    fit = model.fit(method="bfgs", gtol=1e-7)
    return fit.params / x.std(0), fit.bse / x.std(0)


def against_ordinary(name, epsilon, delta, runs):
    real, (beta, se) = real_set(name), ordinary_fit(name)
    dataset = sandbox(real.schema, real.people, delta)
    results = [dataset.cox(list(real.schema.columns), epsilon=epsilon) for _ in range(runs)]
    gaps = np.array([(_values(result, "coef", np.inf) - beta) / se for result in results])
    with np.errstate(divide="ignore"):
        widths = [np.log(_values(r, "upper", np.inf) / _values(r, "lower", 0)) for r in results]
    return {
        "contains": np.mean([_covers(result, beta) for result in results], axis=0).tolist(),
        "width": (np.median(widths, axis=0) / (2 * 1.96 * se)).tolist(),
        "gap": np.median(gaps, axis=0).tolist(),
        "distance": np.median(np.abs(gaps), axis=0).tolist(),
        "close": np.mean(np.abs(gaps) < 0.2, axis=0).tolist(),
    }


def stratified_registry(rng, n, sites):
    """Sites that differ in their hazard's level and shape, and in whom they treat."""
    site = rng.integers(sites, size=n)
    grade = np.linspace(-1, 1, sites)[site]
    x = (rng.standard_normal(n) + 0.7 * grade).clip(-4, 4)
    arm = rng.random(n) < 0.5 + 0.25 * grade
    risk = 0.7 * np.exp(grade - 0.5 * arm + 0.4 * x)
    death = (rng.standard_exponential(n) / risk) ** (1 + 0.5 * grade)
    censor = np.minimum(rng.standard_exponential(n) / 0.3, 1)
    columns = {
        "arm": Category(levels=("control", "treated")),
        "x": Number(bounds=(-4, 4)),
        "site": Category(levels=tuple(map(str, range(sites)))),
    }
    schema = Schema(max_people=2 * n, horizon=1, columns=columns)
    values = {"arm": arm, "x": x, "site": site}
    people = People.from_arrays(schema, np.minimum(death, censor), death <= censor, values)
    return schema, people, np.array([-0.5, 0.4])


def stratified(sites, delta, runs):
    rng, covered, errors = np.random.default_rng(), [], []
    for _ in range(runs):
        schema, people, beta = stratified_registry(rng, 6_000, sites)
        result = sandbox(schema, people, delta).cox(["arm", "x"], strata="site", epsilon=1)
        covered.append(_covers(result, beta))
        errors.append(_values(result, "se", np.inf)[0])
    return {"coverage": np.mean(covered, axis=0).min(), "se": np.median(errors)}


def _real_rows():
    for name in NAMES:
        one, *ample = (saved("cox", kind, name) for kind in ("real", "gaussian", "laplace"))
        for k, term in enumerate(real_set(name).schema.columns if one and all(ample) else ()):
            yield [
                name,
                term,
                f"{one['contains'][k]:.0%}",
                f"{one['width'][k]:.2f}",
                f"{one['gap'][k]:+.1f}",
                *(f"{figures['distance'][k]:.2f} ({figures['close'][k]:.0%})" for figures in ample),
            ]


def main():
    arguments = options(__doc__, runs=400)
    runs, few = arguments.runs, max(arguments.runs // AMPLE_RUNS_SHARE, 1)
    jobs = {("error", str(n)): partial(squared_error, n, runs) for n in (3_000, 30_000)}
    for name in NAMES:
        jobs["real", name] = partial(against_ordinary, name, 1, DELTA, runs)
        jobs["gaussian", name] = partial(against_ordinary, name, 1000, DELTA, few)
        jobs["laplace", name] = partial(against_ordinary, name, 1000, None, few)
    jobs["strata", "3-laplace"] = partial(stratified, 3, None, runs)
    jobs["strata", "10-gaussian"] = partial(stratified, 10, DELTA, runs)
    for key, job in jobs.items():
        if chosen(key[0], arguments.only) and chosen(key[1], arguments.cells):
            measure(arguments, ("cox", *key), job)

    found = {key: figures for key in jobs if (figures := saved("cox", *key))}
    errors = [
        [n, f"{figures['mean']:.4f} ± {figures['error']:.4f}"]
        for (kind, n), figures in found.items()
        if kind == "error"
    ]
    strata = [
        [cell, f"{figures['coverage']:.1%}", f"{figures['se']:.3f}"]
        for (kind, cell), figures in found.items()
        if kind == "strata"
    ]
    real = ["Set", "Term", "Contains", "Width", "Gap", "1,000: Gaussian", "1,000: Laplace"]
    print(markdown(["People", "Mean squared error"], errors), end="\n\n")
    print(markdown(real, list(_real_rows())), end="\n\n")
    print(markdown(["Strata", "Coverage", "Standard error of the arm"], strata))


if __name__ == "__main__":
    main()
