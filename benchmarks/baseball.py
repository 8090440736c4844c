"""How well each pooling predicts the rest of the 1970 season from 18 players' first 45 at-bats.

    python -m benchmarks.baseball baseball_1970.csv

The file has the columns player, hits, at_bats, remaining_hits and remaining_at_bats (Efron and Morris 1975).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hiermodels as hm


def errors(data: pd.DataFrame) -> pd.DataFrame:
    """For each pooling, the posterior means' errors against the later batting averages, and the intervals' coverage."""
    model = hm.beta_binomial(data, successes="hits", trials="at_bats", group="player")
    later = pd.DataFrame({"player": data["player"], "at_bats": data["remaining_at_bats"]})
    rows = {}
    for pooling in ("none", "complete", "partial"):
        predicted = model.replace(pooling=pooling).exact().predict(later)
        error = (predicted["mean"] - data["remaining_hits"]) / later["at_bats"]
        rows[pooling] = {
            "root mean squared error": np.sqrt((error**2).mean()),
            "mean absolute error": error.abs().mean(),
            "inside the 95% interval": data["remaining_hits"].between(predicted["lower"], predicted["upper"]).sum(),
            "mean interval width": ((predicted["upper"] - predicted["lower"]) / later["at_bats"]).mean(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    print(errors(pd.read_csv(parser.parse_args().path)).to_string(float_format="{:.4f}".format))
