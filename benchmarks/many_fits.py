"""Throughput of fit_many() on simulated slices, against a loop over pm.sample.

Run ``python -m benchmarks.many_fits [slices]``. Every method takes 4 × 1,000 draws of the textbook beta-binomial. The
times of fit_many() include starting its processes and making its tables; the loop's cover building and sampling alone.
"""

import logging
import os
import sys
import time
from typing import Any

import numpy as np
import pandas as pd

import hiermodels as hm

GROUPS = 12
LOOPED = 5
CHECKED = 20
MOST_ERRORS = 5
MODEL: dict[str, Any] = {"successes": "sales", "trials": "visits", "group": "shop", "priors": "textbook"}


def simulate(slices: int) -> pd.DataFrame:
    """Rates from 2% to 30%, in shops that range from nearly alike to far apart."""
    rng = np.random.default_rng(0)
    product, shop = np.divmod(np.arange(slices * GROUPS), GROUPS)
    mean, total = rng.uniform(0.02, 0.3, slices)[product], 10 ** rng.uniform(1, 3, slices)[product]
    visits = rng.integers(20, 300, len(shop))
    sales = rng.binomial(visits, rng.beta(mean * total, (1 - mean) * total))
    return pd.DataFrame({"product": product, "shop": shop, "sales": sales, "visits": visits})


def _timed(data: pd.DataFrame, client: Any = None) -> tuple[hm.Fits, float]:
    start = time.perf_counter()
    fits = hm.fit_many(data, "product", seed=1, client=client, **MODEL)
    return fits, time.perf_counter() - start


def _on_two_workers(data: pd.DataFrame) -> tuple[hm.Fits, float]:
    from distributed import Client, LocalCluster

    start = time.perf_counter()
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster, set_as_default=False) as client:
        return _timed(data, client)[0], time.perf_counter() - start


def _seconds_a_slice_in_a_loop(data: pd.DataFrame) -> float:
    import pymc as pm

    from benchmarks.peers import with_pymc

    logging.getLogger("pymc").setLevel(logging.ERROR)
    seconds = []
    for seed, (_, rows) in enumerate(data[: (1 + LOOPED) * GROUPS].groupby("product")):
        start = time.perf_counter()
        inputs = {"J": GROUPS, "x": rows["visits"].to_numpy(), "y": rows["sales"].to_numpy()}
        with with_pymc.graph("beta_binomial", inputs, "centred"):
            pm.sample(1000, chains=4, cores=os.cpu_count(), nuts_sampler="nutpie", random_seed=seed, progressbar=False)
        seconds.append(time.perf_counter() - start)
    # The first call fills PyTensor's caches.
    return float(np.median(seconds[1:]))


def _largest_error(data: pd.DataFrame, fits: hm.Fits) -> float:
    """Among the groups' means and that of mu, in some evenly spaced slices, in Monte Carlo standard errors."""
    passed, errors = fits.diagnostics[fits.diagnostics["ok"]], []
    for product, ess in passed[["product", "ess_bulk"]][:: max(1, len(passed) // CHECKED)].itertuples(index=False):
        exact = hm.beta_binomial(data[data["product"] == product], **MODEL).exact()
        expected = pd.concat([exact.groups(), exact.population().loc[["mu"]]])
        found = pd.concat([fits.groups, fits.population[fits.population["parameter"] == "mu"]])
        means = found.loc[found["product"] == product, "mean"].to_numpy()
        errors.append((np.abs(means - expected["mean"]) / expected["sd"]).max() * np.sqrt(ess))
    return float(max(errors))


def measure(slices: int = 400) -> dict[str, float]:
    data = simulate(slices)
    # Compile once, so that neither side's first compilation counts.
    _timed(data[:GROUPS])
    (local, local_seconds), (remote, remote_seconds) = _timed(data), _on_two_workers(data)
    if not (local.groups.equals(remote.groups) and local.population.equals(remote.population)):
        raise RuntimeError("The cluster's results differ from this machine's.")
    if not (error := _largest_error(data, local)) < MOST_ERRORS:
        raise RuntimeError(f"A mean is {error:.1f} Monte Carlo errors from the exact one.")
    looped = _seconds_a_slice_in_a_loop(data)
    return {
        "slices": slices,
        "slices that failed their checks": float((~local.diagnostics["ok"]).sum()),
        "largest error against exact(), in Monte Carlo errors": error,
        "slices a second, this machine": slices / local_seconds,
        "slices a second, two Dask workers": slices / remote_seconds,
        "slices a second, a loop over pm.sample": 1 / looped,
        "times faster than the loop, this machine": looped * slices / local_seconds,
        "times faster than the loop, two Dask workers": looped * slices / remote_seconds,
    }


if __name__ == "__main__":
    for name, value in measure(*map(int, sys.argv[1:])).items():
        print(f"{name}: {value:.4g}")
