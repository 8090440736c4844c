"""Simulated trials, maps and phylogenies. Their covariances come from the definitions, by dense algebra."""

import numpy as np
import pandas as pd
from scipy import spatial
from scipy.cluster import hierarchy
from scipy.sparse import csgraph


def random_map(areas: int, rng: np.random.Generator, reach: float = 3.0) -> pd.DataFrame:
    """Pairs of neighbours from a triangulation. A short ``reach`` leaves islands and separate parts."""
    places = rng.random((areas, 2))
    sides = spatial.Delaunay(places).simplices[:, [[0, 1], [1, 2], [0, 2]]].reshape(-1, 2)
    sides = np.unique(np.sort(sides, axis=1), axis=0)
    is_short = np.linalg.norm(places[sides[:, 0]] - places[sides[:, 1]], axis=1) < reach / np.sqrt(areas)
    return pd.DataFrame(np.vstack([sides[is_short], np.arange(areas).repeat(2).reshape(-1, 2)]), columns=["a", "b"])


def map_covariance(pairs: pd.DataFrame) -> np.ndarray:
    """K, for areas that are numbered from zero."""
    links = np.zeros((pairs.to_numpy().max() + 1,) * 2)
    links[pairs["a"], pairs["b"]] = links[pairs["b"], pairs["a"]] = pairs["a"] != pairs["b"]
    (count, parts), found = csgraph.connected_components(links), np.eye(len(links))
    for own in (np.flatnonzero(parts == part) for part in range(count)):
        if len(own) > 1:
            within = links[np.ix_(own, own)]
            inverse = np.linalg.inv(np.diag(within.sum(axis=1)) - within + 1 / len(own)) - 1 / len(own)
            found[np.ix_(own, own)] = inverse / np.exp(np.log(np.diag(inverse)).mean())
    return found


def phylogeny(species: int, rng: np.random.Generator) -> pd.DataFrame:
    """The share of their history that each two species have in common."""
    ages = spatial.distance.squareform(hierarchy.cophenet(hierarchy.linkage(rng.random((species, 3)), "average")))
    return pd.DataFrame(1 - ages / ages.max())


def related_effects(structure: np.ndarray, tau: float, share: float, rng: np.random.Generator) -> np.ndarray:
    root = np.linalg.cholesky((1 - share) * np.eye(len(structure)) + share * structure)
    return tau * root @ rng.standard_normal(len(structure))


def serial(subjects: np.ndarray, times: np.ndarray, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Residuals with an sd of one, for rows in order. The ``correlation`` is at the median gap."""
    gaps, is_next = np.diff(times), np.diff(subjects) == 0
    found, kept = rng.standard_normal(len(times)), is_next * correlation ** np.abs(gaps / np.median(gaps[is_next]))
    for row, share in enumerate(kept, 1):
        found[row] = share * found[row - 1] + np.sqrt(1 - share**2) * found[row]
    return found


def trial(patients: int, visits: int, rng: np.random.Generator, missed: float = 0.05) -> pd.DataFrame:
    """Two arms in 20 sites, with dropout and ``missed`` visits. Variance grows, and correlation fades, with time."""
    week, baseline, arm = np.arange(visits), rng.standard_normal(patients), rng.integers(2, size=patients)
    covariance = (0.3 + 0.7 * 0.7 ** np.abs(week[:, None] - week)) * np.outer(1 + week / 20, 1 + week / 20)
    y = baseline[:, None] / 2 + arm[:, None] * week / 20 + rng.multivariate_normal(0 * week, covariance, patients)
    is_seen = (week < rng.geometric(0.02, (patients, 1))) & (rng.random(y.shape) >= missed)
    patient, week = np.nonzero(is_seen)
    columns = {"patient": patient, "site": patient % 20, "baseline": baseline[patient], "week": week}
    named = {"arm": np.array(["drug", "placebo"])[arm[patient]], "visit": [f"v{own:02}" for own in week]}
    return pd.DataFrame(columns | named | {"y": y[is_seen]})


def area_counts(areas: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Cases and expected cases, and the map."""
    pairs, x, expected = random_map(areas, rng), rng.standard_normal(areas), rng.lognormal(3, 1, areas)
    cases = rng.poisson(expected * np.exp(0.2 * x + related_effects(map_covariance(pairs), 0.4, 0.7, rng)))
    return pd.DataFrame({"area": np.arange(areas), "x": x, "expected": expected, "cases": cases}), pairs


def traits(species: int, each: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """So many measurements of ``each`` species, and their phylogeny."""
    tree, codes = phylogeny(species, rng), np.arange(species).repeat(each)
    x, effects = rng.standard_normal(len(codes)), related_effects(tree.to_numpy(), 2, 0.7, rng)
    return pd.DataFrame({"species": codes, "x": x, "y": rng.normal(10 + x / 2 + effects[codes], 0.7)}), tree
