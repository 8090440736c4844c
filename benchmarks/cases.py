"""The data sets that the speed benchmarks share. Beside a peer, each is fitted under the textbook priors."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import hiermodels as hm

ROLES = {
    "beta_binomial": ("group", "successes", "trials"),
    "gamma_poisson": ("group", "events", "exposure"),
    "normal_normal": ("group", "estimate", "se"),
    "linear_growth": ("group", "time", "value"),
}
CLASSIC = {
    "rat_tumors": "beta_binomial",
    "pumps": "gamma_poisson",
    "eight_schools": "normal_normal",
    "rat_growth": "linear_growth",
}
SMALL_FILES = dict(zip(("surgical", "lip_cancer", "bcg", "sleepstudy"), ROLES, strict=True))
LARGE_FILES = {"kidney_cancer": ("gamma_poisson", 3000), "batting_career": ("beta_binomial", 21_000)}


class Case(NamedTuple):
    """``frame`` has a column for each of the family's roles."""

    name: str
    family: str
    frame: pd.DataFrame

    @property
    def groups(self) -> int:
        return self.frame["group"].nunique()

    def model(self, priors: str = "textbook") -> hm.Model:
        roles = {role: role for role in ROLES[self.family]}
        return getattr(hm, self.family)(self.frame, **roles, priors=priors)

    def arrays(self) -> dict[str, Any]:
        """The data as the peers take them. Groups count from one."""
        first, second = (self.frame[role].to_numpy() for role in ROLES[self.family][1:])
        if self.family != "linear_growth":
            return {"J": self.groups, "y": first, "x": second}
        group = pd.factorize(self.frame["group"])[0] + 1
        return {"J": self.groups, "N": len(group), "group": group, "x": first - first.mean(), "y": second}


def _case(name: str, family: str, frame: pd.DataFrame) -> Case:
    return Case(name.replace("_", " "), family, frame.iloc[:, :3].set_axis(ROLES[family], axis=1))


def classic() -> list[Case]:
    return [_case(name, family, getattr(hm.datasets, name)()) for name, family in CLASSIC.items()]


def simulated(family: str, groups: int, seed: int = 0) -> Case:
    """Every exposure and standard error is different, and so are the subjects' times."""
    rng, label = np.random.default_rng([seed, groups]), np.arange(groups)
    if family == "beta_binomial":
        trials = rng.lognormal(4, 1, groups).astype(int) + 1
        columns = label, rng.binomial(trials, rng.beta(4, 16, groups)), trials
    elif family == "gamma_poisson":
        exposure = rng.lognormal(1.5, 1, groups)
        columns = label, rng.poisson(exposure * rng.gamma(3, 1 / 3, groups)), exposure
    elif family == "normal_normal":
        se = rng.lognormal(0, 0.4, groups)
        columns = label, rng.normal(rng.normal(2, 1, groups), se), se
    else:
        lines = rng.multivariate_normal([100, 5], [[100, 3], [3, 0.4]], groups)
        time = 7 * np.arange(5) + rng.integers(0, 3, (groups, 5))
        value = rng.normal(lines[:, :1] + lines[:, 1:] * time, 5)
        columns = np.repeat(label, 5), time.ravel(), value.ravel()
    return _case(f"simulated {family}", family, pd.DataFrame(dict(enumerate(columns))))


def small(folder: Path | None) -> list[Case]:
    if folder is None:
        return classic() + [simulated(family, 25) for family in ROLES]
    return classic() + [
        _case(name, family, pd.read_csv(folder / f"{name}.csv")) for name, family in SMALL_FILES.items()
    ]


def large(folder: Path | None) -> list[Case]:
    cases = []
    for name, (family, groups) in LARGE_FILES.items():
        case = simulated(family, groups) if folder is None else _case(name, family, pd.read_csv(folder / f"{name}.csv"))
        if family == "gamma_poisson":
            # The textbook prior supposes rates near one.
            case.frame["exposure"] *= case.frame["events"].sum() / case.frame["exposure"].sum()
        cases.append(case)
    return cases
