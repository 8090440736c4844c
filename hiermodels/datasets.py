"""The four classic data sets, as DataFrames."""

from pathlib import Path

import pandas as pd

__all__ = ["eight_schools", "pumps", "rat_growth", "rat_tumors"]


def _read(name: str) -> pd.DataFrame:
    package = Path(__file__).parent
    in_wheel, in_checkout = package / "data" / "classic", package.parent / "datasets"
    return pd.read_csv((in_wheel if in_wheel.is_dir() else in_checkout) / f"{name}.csv")


def rat_tumors() -> pd.DataFrame:
    """Tumours in 71 control groups of rats (Tarone 1982): ``experiment``, ``tumors``, ``rats``."""
    return _read("rat_tumors")


def pumps() -> pd.DataFrame:
    """Failures of ten pumps (George, Makov and Smith 1993): ``pump``, ``failures``, ``time`` in thousands of hours.

    The first time is 94.3, as in published copies; some course notes have 94.5.
    """
    return _read("pumps")


def eight_schools() -> pd.DataFrame:
    """Effects of coaching in eight schools (Rubin 1981): ``school``, ``effect``, ``se``."""
    return _read("eight_schools")


def rat_growth() -> pd.DataFrame:
    """Weekly weights of 30 rats (Gelfand, Hills, Racine-Poon and Smith 1990): ``rat``, ``day``, ``weight``."""
    return _read("rat_growth")
