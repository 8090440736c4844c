"""How often the checks of the model alarm: on data from the model, and on data with each misfit.

    python -m benchmarks.model_checks [data sets for each row] [names of rows]

Every data set has its own seed, and is solved as a user would solve it, by exact() or fit().
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy.special import expit

import hiermodels as hm
from benchmarks import correlated, outcomes

type Maker = Callable[[np.random.Generator], hm.Model]
SCALES = {"negative_binomial": 3**-0.5, "gamma": 0.5, "beta": 0.25, "weibull": 0.7}


def grouped(rng: np.random.Generator, groups: int, size: int, tau: float = 0.5, ragged: bool = True) -> pd.DataFrame:
    """Rows with a normal x, a skewed z, an arm, and each group's effect b."""
    g = np.arange(groups).repeat(rng.integers(max(1, size // 3), 5 * size // 3 + 1, groups) if ragged else size)
    x = rng.normal(size=len(g)) + rng.normal(0, 0.5, groups)[g]
    columns = {"z": rng.lognormal(0, 0.7, len(g)), "arm": rng.choice(["a", "b"], len(g))}
    return pd.DataFrame({"g": g, "x": x, "b": rng.normal(0, tau, groups)[g], **columns})


def model_of(rng: np.random.Generator, rows: pd.DataFrame, eta: pd.Series, family: str, formula: str) -> hm.Model:
    y = outcomes.draw(family, eta, SCALES.get(family, 1.0), rng)
    if family == "weibull":
        return hm.multilevel(rows.assign(**outcomes.censored(y, rng)), "Surv(y, event)" + formula[1:], family=family)
    if "zero ~" in formula:
        y = y * (rng.random(len(y)) > 0.3)
    return hm.multilevel(rows.assign(y=y), formula, family=family)


def plain(family: str, groups: int, size: int, intercept: float = 0.0, tau: float = 0.5, further: str = "") -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows = grouped(rng, groups, size, tau)
        eta = intercept + 0.4 * rows.x - 0.2 * rows.z + 0.3 * (rows.arm == "b") + rows.b
        return model_of(rng, rows, eta, family, "y ~ x + z + arm + (1 | g)" + further)

    return make


def pairs(family: str) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows = pd.DataFrame({"g": np.arange(200).repeat(2), "arm": np.tile([0, 1], 200)})
        return model_of(rng, rows, 0.8 + 0.9 * rows.arm + rng.normal(0, 1, 200)[rows.g], family, "y ~ arm + (1 | g)")

    return make


def with_slopes(rng: np.random.Generator) -> hm.Model:
    rows = grouped(rng, 30, 12)
    eta = rows.b + (0.4 + rng.normal(0, 0.5, 30)[rows.g]) * rows.x + 0.2 * rows.z
    return model_of(rng, rows, eta, "normal", "y ~ x + z + (x | g)")


def two_factors(formula: str) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows = grouped(rng, 60, 10)
        rows["h"] = rows.g // 5 if "/" in formula else rng.integers(12, size=len(rows))
        rows["w"] = rng.normal(size=60)[rows.g]
        return model_of(rng, rows, rows.b + rng.normal(0, 0.5, 12)[rows.h] + 0.4 * rows.x, "normal", formula)

    return make


def centres(slope_sd: float) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        centre, arm, n = np.arange(20).repeat(2), np.tile([0, 1], 20), rng.integers(60, 140, 40)
        eta = -1 + rng.normal(0, 0.5, 20)[centre] + rng.normal(0, slope_sd, 20)[centre] * arm
        rows = {"centre": centre, "arm": arm, "n": n, "k": rng.binomial(n, expit(eta))}
        return hm.multilevel(rows, "cbind(k, n - k) ~ arm + (1 | centre)", family="binomial")

    return make


def studies(count: int, tau: float, chosen: bool = False) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        se = rng.uniform(0.1, 0.6, 100 * count)
        estimate = rng.normal(0, np.hypot(se, tau))
        # All the significant results are published, and one in 200 of the rest.
        kept = np.flatnonzero((estimate > 1.96 * se) | (rng.random(len(se)) < (0.005 if chosen else 1)))[:count]
        return hm.normal_normal(estimate=estimate[kept], se=se[kept])

    return make


def trials(observed: bool) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        n, age = rng.integers(30, 200, 25), rng.normal(size=25)
        baseline = -1.5 + 0.4 * age + rng.normal(0, 0.3, 25)
        control, treated = rng.binomial(n, expit([baseline, baseline + rng.normal(-0.3, 0.2, 25)]))
        rows = {"control_events": control, "treated_events": treated, "control_total": n, "treated_total": n}
        return hm.two_arm(rows | {"w": control / n if observed else age}, covariates=["w"])

    return make


def rates(builder: str) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        w, size = rng.normal(size=60), np.ceil(rng.lognormal(3.5, 1, 60)).astype(int)
        mean, options = expit(-2 + 0.4 * w), {"covariates": {"w": w}, "totals": "keep", "na_values": []}
        if builder == "beta_binomial":
            return hm.beta_binomial(
                successes=rng.binomial(size, rng.beta(20 * mean, 20 * (1 - mean))), trials=size, **options
            )
        return hm.gamma_poisson(
            events=rng.poisson(size * rng.gamma(3, np.exp(-2 + 0.4 * w) / 3)), exposure=size, **options
        )

    return make


def growth(rng: np.random.Generator) -> hm.Model:
    g, t = np.arange(25).repeat(6), np.tile(np.arange(6), 25)
    y = rng.normal(10, 2, 25)[g] + rng.normal(1, 0.3, 25)[g] * t + rng.normal(size=150)
    return hm.linear_growth(value=y, time=t, group=g)


def portfolio(factor: float) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        se, effect = rng.lognormal(0, 0.4, 1000), rng.normal(0, 4, 1000) * (rng.random(1000) < 0.15)
        return hm.normal_normal(estimate=rng.normal(effect, factor * se), se=se, population="spike_slab")

    return make


def omitted_slope(family: str) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows = grouped(rng, 30, 20, ragged=False)
        return model_of(rng, rows, rows.b + rng.normal(0, 0.7, 30)[rows.g] * rows.x, family, "y ~ x + (1 | g)")

    return make


def confounded(family: str, groups: int, size: int) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows, between = grouped(rng, groups, size, 0.4), rng.normal(size=groups)
        rows["x"] = between[rows.g] + rng.normal(size=len(rows))
        return model_of(rng, rows, rows.b + 0.6 * between[rows.g], family, "y ~ x + (1 | g)")

    return make


def patients(rng: np.random.Generator, count: int) -> pd.DataFrame:
    rows = grouped(rng, 40, count // 40, 0.3)
    return rows.assign(age=np.clip(rng.normal(rng.normal(62, 6, 40)[rows.g], 14), 18, 98).round())


def curved_age(rng: np.random.Generator) -> hm.Model:
    rows = patients(rng, 4000)
    eta = rows.b - 2.8 + 0.03 * (rows.age - 60) + 0.0015 * (rows.age - 60) ** 2
    return model_of(rng, rows, eta, "binomial", "y ~ age + (1 | g)")


def mistyped_age(rng: np.random.Generator) -> hm.Model:
    rows = patients(rng, 4000)
    eta = rows.b - 2.5 + 0.06 * (rows.age - 60)
    rows.loc[0, "age"], eta[0] = 6500, -20
    return model_of(rng, rows, eta, "binomial", "y ~ age + (1 | g)")


def misfit(true: str, fitted: str, scale: float, zeros: float = 0.0, by_arm: float = 1.0) -> Maker:
    def make(rng: np.random.Generator) -> hm.Model:
        rows = grouped(rng, 30, 10, 0.3)
        y = outcomes.draw(true, 1 + 0.2 * rows.x + rows.b, scale * np.where(rows.arm == "b", by_arm, 1), rng)
        return hm.multilevel(rows.assign(y=y * (rng.random(len(y)) >= zeros)), "y ~ x + arm + (1 | g)", family=fitted)

    return make


def ratings(groups: int, size: int, by_threshold: float) -> Maker:
    """One arm's effect is so much greater at the last threshold than at the first."""

    def make(rng: np.random.Generator) -> hm.Model:
        rows = grouped(rng, groups, size, 1)
        latent = (0.4 * rows.x + rows.b + rng.logistic(size=len(rows))).to_numpy()
        cuts = outcomes.CUTS - np.outer(rows.arm == "b", np.linspace(0, by_threshold, len(outcomes.CUTS)))
        return hm.multilevel(
            rows.assign(y=(latent[:, None] > cuts).sum(axis=1)), "y ~ x + arm + (1 | g)", family="ordinal"
        )

    return make


def visits(subjects: int, times: int, correlation: float, term: str = "(1 | g)") -> Maker:
    """A treatment that starts halfway, in half of the subjects."""

    def make(rng: np.random.Generator) -> hm.Model:
        g, week = np.arange(subjects).repeat(times), np.tile(np.arange(times), subjects)
        noise = correlated.serial(g, week, correlation, rng)
        y = rng.normal(0, 1, subjects)[g] + rng.normal(0, 0.3 * term.startswith("(week"), subjects)[g] * week + noise
        rows = {"g": g, "week": week, "treated": (g % 2) * (week >= times / 2), "y": y}
        return hm.multilevel(rows, f"y ~ week + treated + {term}")

    return make


def repeated_measures(rng: np.random.Generator) -> hm.Model:
    return hm.multilevel(correlated.trial(100, 4, rng), "y ~ baseline + arm * visit + us(visit | patient)")


def disease_map(rng: np.random.Generator) -> hm.Model:
    """The covariate is smooth over the map too."""
    pairs, expected = correlated.random_map(100, rng), rng.lognormal(2.5, 0.7, 100)
    x, b = (correlated.related_effects(correlated.map_covariance(pairs), tau, 0.9, rng) for tau in (1, 0.5))
    rows = {"area": np.arange(100), "x": x, "e": expected, "y": rng.poisson(expected * np.exp(0.2 * x + b))}
    return hm.multilevel(rows, "y ~ x + (1 | area)", family="poisson", exposure="e", neighbours=pairs, totals="keep")


def species(rng: np.random.Generator) -> hm.Model:
    rows, tree = correlated.traits(50, 3, rng)
    return hm.multilevel(rows, "y ~ x + (1 | species)", similarity=tree)


RIGHT: dict[str, Maker] = {
    "Normal, 30 groups of 20": plain("normal", 30, 20),
    "Normal, 8 groups of 6": plain("normal", 8, 6),
    "Normal, with slopes": with_slopes,
    "Normal, crossed": two_factors("y ~ x + w + (1 | g) + (1 | h)"),
    "Normal, nested": two_factors("y ~ x + w + (1 | h/g)"),
    "Visits, 40 subjects at 8": visits(40, 8, 0),
    "Visits, with slopes": visits(40, 8, 0, "(week | g)"),
    "Visits under ar1()": visits(40, 8, 0.6, "(1 | g) + ar1(week | g)"),
    "Visits under us(), 100 patients at 4": repeated_measures,
    "Map of 100 areas": disease_map,
    "Phylogeny, 50 species of 3": species,
    "0/1 rows, 40 groups of 50, 5% events": plain("binomial", 40, 50, -3),
    "0/1 rows, 200 groups of 5, tau = 2": plain("binomial", 200, 5, 0, 2),
    "Binomial trial in 20 centres": centres(0),
    "Poisson, 50 groups of 8": plain("poisson", 50, 8, -0.5),
    "Negative binomial, 50 groups of 8": plain("negative_binomial", 50, 8, 1),
    "Zero-inflated Poisson, 50 groups of 8": plain("poisson", 50, 8, 1, further="; zero ~ 1"),
    "Student-t rows, 30 groups of 10": plain("student_t", 30, 10),
    "Gamma, 30 groups of 10": plain("gamma", 30, 10),
    "Beta, 30 groups of 10": plain("beta", 30, 10),
    "Censored Weibull, 150 groups of 3": plain("weibull", 150, 3, 0.5, 0.8),
    "Censored Weibull, 200 pairs": pairs("weibull"),
    "Ordinal, 200 pairs": pairs("ordinal"),
    "Ordinal, 60 groups of 6": plain("ordinal", 60, 6, 0, 1),
    "Ordinal, 9 groups of 8": ratings(9, 8, 0),
    "Beta-binomial with a covariate": rates("beta_binomial"),
    "Gamma-Poisson with a covariate": rates("gamma_poisson"),
    "Linear growth": growth,
    "20 estimates": studies(20, 0.3),
    "25 two-arm trials with a covariate": trials(False),
    "Spike and slab, 1,000 tests": portfolio(1),
}
WRONG: dict[str, tuple[Maker, str]] = {
    "Slope sd 0.7, 30 groups of 20": (omitted_slope("normal"), "omitted slope"),
    "Slope sd 0.7, censored Weibull, 30 groups of 20": (omitted_slope("weibull"), "omitted slope"),
    "Effect sd 0.7, binomial trial in 20 centres": (centres(0.7), "omitted slope"),
    "Confounded means, 50 groups of 12": (confounded("normal", 50, 12), "within and between"),
    "Confounded means, 40 groups of 5": (confounded("normal", 40, 5), "within and between"),
    "Confounded means, 0/1 rows, 60 groups of 30": (confounded("binomial", 60, 30), "within and between"),
    "Serial correlation 0.5, 40 subjects at 8 visits": (visits(40, 8, 0.5), "serial correlation"),
    "Serial correlation 0.3, 20 subjects at 20 visits": (visits(20, 20, 0.3), "serial correlation"),
    "Curved age, 4,000 patients": (curved_age, "curvature"),
    "One age of 6500, 4,000 patients": (mistyped_age, "influential row"),
    "A fifth of Poisson counts set to zero, 300 rows": (misfit("poisson", "poisson", 1, zeros=0.2), "extra zeros"),
    "Student-t rows with df 4, 300 rows": (misfit("student_t", "normal", 1), "heavy tails"),
    "Lognormal rows with sigma 0.5, 300 rows": (misfit("lognormal", "normal", 0.5), "skew"),
    "One arm's sd twice the other's, 300 rows": (misfit("normal", "normal", 1, by_arm=2), "variance by covariate"),
    "A log odds ratio from 0 to 1.2 over the thresholds, 600 rows": (ratings(60, 10, 1.2), "proportional odds"),
    "30 studies chosen for significance": (studies(30, 0, chosen=True), "small-study effects"),
    "Observed control risk, 25 trials": (trials(True), "control risk as a covariate"),
    "Errors 30% too small, 1,000 tests": (portfolio(1.3), "stated errors"),
}


def failures(name: str, seed: int) -> list[str]:
    make = RIGHT[name] if name in RIGHT else WRONG[name][0]
    with warnings.catch_warnings(action="ignore"):
        model = make(np.random.default_rng(seed))
        is_quick = model.hierarchy.prefers_grid and model.hierarchy.parameters.dimensions <= 2
        checks = (model.exact() if is_quick else model.fit(500, 2, seed, cores=1, tune=300)).checks()
    return checks.index[checks["failed"]].tolist()


def main(count: int, only: list[str]) -> None:
    wanted = dict.fromkeys(RIGHT, "") | {name: check for name, (_, check) in WRONG.items()}
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, check in wanted.items():
            if only and not any(part in name for part in only):
                continue
            found = list(pool.map(partial(failures, name), range(count // 4 if check else count)))
            share = np.mean([check in own if check else bool(own) for own in found])
            counts = Counter(failed for own in found for failed in own)
            print(f"| {name} | {len(found)} | {share:.1%} | {dict(counts)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400, sys.argv[2:])
