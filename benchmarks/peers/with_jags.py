"""JAGS, through rjags. It has no improper priors, so wide uniform ones stand in for them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import CHAINS, DRAWS, HYPERPARAMETERS, Draws, Run, parameters

PROGRAMS = Path(__file__).with_name("jags")


def installed() -> bool:
    command = ["Rscript", "-e", "library(rjags)"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def prepare(family: str, data: dict[str, Any], form: str) -> Run:
    def run(seed: int) -> tuple[Draws, float]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for key, values in data.items():
                np.asarray(values, float).tofile(folder / f"{key}.in")
            settings = PROGRAMS / f"{family}_{form}.bug", folder, seed, CHAINS, DRAWS, os.cpu_count()
            command = ["Rscript", PROGRAMS / "run.R", *map(str, settings), *parameters(family)]
            seconds = float(subprocess.run(command, capture_output=True, check=True).stdout)
            draws = {key: np.fromfile(folder / f"{key}.out").reshape(CHAINS, DRAWS, -1) for key in parameters(family)}
        return {key: x[..., 0] if key in HYPERPARAMETERS[family] else x for key, x in draws.items()}, seconds

    return run
