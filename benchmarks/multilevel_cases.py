"""The data sets for the speed of multilevel and two-arm models. Every one is fitted under the default priors."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import hiermodels as hm
from benchmarks import correlated, outcomes

BINOMIAL = {"family": "binomial"}
# For each case: its file, its formula and the builder's other arguments.
MEASUREMENTS: dict[str, tuple[str, str, dict[str, str]]] = {
    "sleepstudy": ("sleepstudy", "reaction ~ day + (day | subject)", {}),
    "sleepstudy uncorrelated": ("sleepstudy", "reaction ~ day + (day || subject)", {}),
    "curved chicks": ("chick_weights", "weight ~ day + I(day**2) + (day + I(day**2) | chick)", {}),
    "pastes": ("pastes", "strength ~ 1 + (1 | batch/cask)", {}),
    "penicillin": ("penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", {}),
    "school calendars": ("school_calendars", "yi ~ year + (1 | district/school)", {"variance": "vi"}),
    "scottish schools": ("scottish_schools", "attain ~ verbal + sex + (1 | primary) + (1 | second)", {}),
    "high schools": ("high_schools", "maths ~ ses * sector + (ses | school)", {}),
    "chemistry": ("chemistry", "score ~ gcse + gender + (1 | authority) + (1 | school)", {}),
}
COUNTS: dict[str, tuple[str, str, dict[str, str]]] = {
    "medicare stays": ("medicare_stays", "died ~ age80 + C(admission) + (1 | hospital)", BINOMIAL),
    "contraception": ("contraception", "use ~ age + I(age**2) + urban + livch + (1 | district)", BINOMIAL),
    "contraception slopes": ("contraception", "use ~ age + urban + (urban | district)", BINOMIAL),
    "toenail": ("toenail", "severe ~ month * treatment + (1 | patient)", BINOMIAL),
    "melanoma": (
        "melanoma",
        "deaths ~ uvb + (1 | nation) + (1 | region) + (1 | county)",
        {"family": "poisson", "exposure": "expected"},
    ),
    "seizures": (
        "seizures",
        "seizures ~ log(baseline) + treatment + period + (1 | patient)",
        {"family": "negative_binomial"},
    ),
    "verbal aggression": (
        "verbal_aggression",
        "yes ~ anger + gender + behaviour + (1 | person) + (1 | item)",
        BINOMIAL,
    ),
}
FAMILIES: dict[str, tuple[str, str, dict[str, str]]] = {
    "wine, ordinal": ("wine", "rating ~ temperature + contact + (1 | judge)", {"family": "ordinal"}),
    "salamanders, zero-inflated Poisson": (
        "salamanders",
        "count ~ mined + cover + (1 | site); zero ~ mined",
        {"family": "poisson"},
    ),
    "salamanders, zero-inflated negative binomial": (
        "salamanders",
        "count ~ mined + spp + (1 | site); zero ~ mined",
        {"family": "negative_binomial"},
    ),
    "sleepstudy, Student-t": ("sleepstudy", "reaction ~ day + (day | subject)", {"family": "student_t"}),
    "sleepstudy, lognormal": ("sleepstudy", "reaction ~ day + (1 | subject)", {"family": "lognormal"}),
    "chicks, gamma": ("chick_weights", "weight ~ day + (day | chick)", {"family": "gamma"}),
    "gasoline, beta": ("gasoline", "fraction ~ temperature + (1 | batch)", {"family": "beta"}),
    "retinopathy, Weibull": (
        "retinopathy",
        "Surv(months, blind) ~ treated + risk + (1 | patient)",
        {"family": "weibull"},
    ),
    "contraception, probit": ("contraception", "use ~ age + urban + (1 | district)", BINOMIAL | {"link": "probit"}),
    "rat pups, varying sigma": ("rat_pups", "weight ~ dose + sex + size + (1 | litter); sigma ~ dose", {}),
}
SERIES = {
    "ovaries, ar1": ("ovaries", "follicles ~ sine + cosine + (1 | mare) + ar1(day | mare)", {}),
    "depression trial, us": ("depression_trial", "score ~ baseline + arm * visit + us(visit | patient)", {}),
}
TRIAL_TERMS = {"us": "us(visit | patient)", "ar1": "ar1(week | patient)"}
TRIAL_TERMS["ar1 with intercepts"] = "(1 | patient) + ar1(week | patient)"
MAP = {"family": "poisson", "exposure": "expected"}
RATINGS = {"lecture ratings": ("lecture_ratings", "rating ~ service + (1 | student) + (1 | lecturer)", {})}
TWO_ARM = ("rosiglitazone", "catheter_trials", "beta_blockers")

# For each kind of simulated data: its family, its covariates, its group terms and the mean rows in a group.
KINDS = {
    "slopes": ("normal", 2, "(x1 | group)", 20),
    "nested": ("normal", 2, "(1 | region) + (1 | group)", 20),
    "crossed": ("normal", 2, "(1 | group) + (1 | item)", 20),
    "patients": ("binomial", 10, "(1 | group)", 100),
    "binomial": ("binomial", 2, "(1 | group)", 20),
    "crossed binomial": ("binomial", 2, "(1 | group) + (1 | item)", 20),
    "Poisson": ("poisson", 2, "(1 | group)", 20),
    "negative binomial": ("negative_binomial", 2, "(1 | group)", 20),
    "ordinal": ("ordinal", 2, "(1 | group)", 20),
    "Weibull": ("weibull", 2, "(1 | group)", 20),
    "Student-t": ("student_t", 2, "(1 | group)", 20),
    "gamma": ("gamma", 2, "(1 | group)", 20),
    "beta": ("beta", 2, "(1 | group)", 20),
    "lognormal": ("lognormal", 2, "(1 | group)", 20),
    "extra zeros": ("poisson", 2, "(1 | group); zero ~ 1", 20),
    "slopes, 10 covariates": ("normal", 10, "(x1 | group)", 10),
    "patients, 40 covariates": ("binomial", 40, "(1 | group)", 70),
}
ITEMS = 20


class Case(NamedTuple):
    name: str
    builder: str
    frame: pd.DataFrame
    arguments: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.name} ({len(self.frame):,})"

    @property
    def family(self) -> str:
        return self.arguments.get("family", "normal") if self.builder == "multilevel" else self.builder

    def model(self) -> hm.Model:
        return getattr(hm, self.builder)(self.frame, **self.arguments)

    def tables(self) -> None:
        """What a user waits for."""
        fit = self.model().fit(seed=1)
        fit.population()
        if "|" in re.sub(r"(ar1|us)\(.*?\)", "", self.arguments["formula"]):
            fit.groups()


def simulated(kind: str, rows: int, groups: int | None = None) -> Case:
    """Groups are of unequal size, and no two rows have the same covariates."""
    if kind == "two arms":
        return _trials(rows)
    if kind in ("student_t", "spike_slab"):
        return _experiments(kind, rows)
    if kind.endswith("regular visits"):
        return _visits(kind, rows, groups or rows // 5)
    if kind in (*TRIAL_TERMS, "map", "phylogeny"):
        return _correlated(kind, rows, groups or rows)
    family, covariates, terms, size = KINDS[kind]
    rng, groups = np.random.default_rng([list(KINDS).index(kind), rows]), groups or rows // size
    group = rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, 3)))
    x = rng.standard_normal((rows, covariates))
    frame = pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(covariates)])
    formula = f"y ~ {' + '.join(frame)} + {terms}"
    frame["group"] = group
    eta = x @ rng.normal(0, 0.3, covariates) + rng.normal(0, 0.4, groups)[group]
    if "(x1 |" in terms:
        eta += rng.normal(0, 0.2, groups)[group] * x[:, 0]
    for name, codes in {"region": group // 10, "item": rng.integers(ITEMS, size=rows)}.items():
        if name in terms:
            frame[name] = codes
            eta += rng.normal(0, 0.3, codes.max() + 1)[codes]
    if family == "normal":
        frame["y"] = rng.normal(eta, 1)
    elif family == "binomial":
        frame["y"] = rng.binomial(1, special.expit(eta - 1.5))
    elif family == "weibull":
        frame, formula = (
            frame.assign(**outcomes.censored(outcomes.draw(family, eta, 0.7, rng), rng)),
            "Surv(y, event)" + formula[1:],
        )
    elif family in ("poisson", "negative_binomial"):
        frame["y"] = rng.poisson(np.exp(eta + 0.5) * (1 if family == "poisson" else rng.gamma(4, 1 / 4, rows)))
    else:
        frame["y"] = outcomes.draw(family, eta, 1.0 if family in ("ordinal", "student_t") else 0.4, rng)
    if "zero" in terms:
        frame["y"] *= rng.random(rows) > 0.25
    return Case(f"simulated {kind}", "multilevel", frame, {"formula": formula, "family": family})


def _visits(kind: str, rows: int, subjects: int) -> Case:
    """Each subject's own line, seen at the planned times or up to half a gap away."""
    rng, subject = np.random.default_rng(rows), np.arange(rows) % subjects
    time = np.arange(rows) // subjects + rng.uniform(-0.5, 0.5, rows) * (kind == "irregular visits")
    intercept, slope = rng.normal([10, 1], [2, 0.5], (subjects, 2))[subject].T
    frame = pd.DataFrame({"subject": subject, "time": time, "y": rng.normal(intercept + slope * time)})
    return Case(f"simulated {kind}", "multilevel", frame, {"formula": "y ~ time + (time | subject)"})


def _correlated(kind: str, rows: int, groups: int) -> Case:
    """A trial has about a sixth fewer rows than were planned."""
    rng = np.random.default_rng([rows, groups])
    if kind == "map":
        frame, pairs = correlated.area_counts(groups, rng)
        arguments = {"formula": "cases ~ x + (1 | area)", "neighbours": pairs, **MAP}
    elif kind == "phylogeny":
        frame, tree = correlated.traits(groups, rows // groups, rng)
        arguments = {"formula": "y ~ x + (1 | species)", "similarity": tree}
    else:
        frame = correlated.trial(groups, rows // groups, rng)
        arguments = {"formula": f"y ~ baseline + arm * visit + {TRIAL_TERMS[kind]}"}
    return Case(f"simulated {kind}", "multilevel", frame, arguments)


def _trials(studies: int) -> Case:
    rng = np.random.default_rng(studies)
    total, baseline = rng.lognormal(5, 0.8, studies).astype(int) + 10, rng.normal(-3.5, 0.7, studies)
    frame = pd.DataFrame({"trial": np.arange(studies)})
    for arm, effect in {"treated": rng.normal(-0.3, 0.3, studies), "control": 0}.items():
        frame[f"{arm}_events"], frame[f"{arm}_total"] = rng.binomial(total, special.expit(baseline + effect)), total
    return Case("simulated two arms", "two_arm", frame, {"group": "trial"})


def _experiments(population: str, tests: int) -> Case:
    rng = np.random.default_rng(tests)
    se, effect = rng.lognormal(0, 0.4, tests), np.where(rng.random(tests) < 0.2, rng.normal(1, 3, tests), 0)
    frame = pd.DataFrame({"test": np.arange(tests), "estimate": rng.normal(effect, se), "se": se})
    arguments = {"group": "test", "estimate": "estimate", "se": "se", "population": population}
    return Case(f"simulated {population}", "normal_normal", frame, arguments)


def _from_files(folder: Path, models: dict[str, tuple[str, str, dict[str, str]]]) -> list[Case]:
    return [
        Case(name, "multilevel", pd.read_csv(folder / f"{file}.csv"), {"formula": formula} | others)
        for name, (file, formula, others) in models.items()
    ]


def measurements(folder: Path | None) -> list[Case]:
    if folder is None:
        others = [simulated(kind, 400) for kind in ("slopes", "nested", "crossed")]
    else:
        others = _from_files(folder, MEASUREMENTS)
    return [*others, simulated("crossed", 5000)]


def counts(folder: Path | None) -> list[Case]:
    if folder is None:
        others = [simulated(kind, 1000) for kind in ("binomial", "crossed binomial", "negative binomial")]
    else:
        others = _from_files(folder, COUNTS)
    return [*others, simulated("Poisson", 2000), simulated("patients", 30_000)]


def families(folder: Path | None) -> list[Case]:
    return [*([] if folder is None else _from_files(folder, FAMILIES)), simulated("ordinal", 2000)]


def correlated_cases(folder: Path | None) -> list[Case]:
    sizes = {"us": (3000, 500), "ar1 with intercepts": (3000, 500), "map": (500, 500), "phylogeny": (300, 100)}
    found = [simulated(kind, *size) for kind, size in sizes.items()]
    if folder is None:
        return found
    lip = {
        "lip cancer, map": (
            "lip_districts",
            "cases ~ outdoor + (1 | district)",
            MAP | {"neighbours": str(folder / "lip_neighbours.csv")},
        )
    }
    return _from_files(folder, SERIES | lip) + found


def two_arm(folder: Path | None) -> list[Case]:
    files = () if folder is None else TWO_ARM
    real = [Case(x.replace("_", " "), "two_arm", pd.read_csv(folder / f"{x}.csv"), {"group": "trial"}) for x in files]
    return [*real, simulated("two arms", 200)]


def multilevel(folder: Path | None) -> list[Case]:
    ratings = [] if folder is None else _from_files(folder, RATINGS)
    return measurements(folder) + ratings + counts(folder) + families(folder) + correlated_cases(folder)
