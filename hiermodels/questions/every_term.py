"""The groups of all of a model's terms in one table, for output that must leave none out."""

import numpy as np
import pandas as pd

from hiermodels.data.layout import Layout
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.questions import tables
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution


def index(layout: Layout) -> pd.MultiIndex:
    """(label, parameter) for one term after another. Labels go under their factor's name, or "group" for several."""
    effects = list(layout.effects.values())
    labels = [layout.labels(effect) for effect in effects]
    name = labels[0].name if len({effect.factor for effect in effects}) == 1 else "group"
    terms = np.repeat([effect.name for effect in effects], [len(own) for own in labels])
    names = ["parameter (label)" if name == "parameter" else name, "parameter"]
    return pd.MultiIndex.from_arrays([labels[0].append(labels[1:]), terms], names=names)


def groups(solution: Solution, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    """For a multilevel model, every term's groups under ``index``. For any other, its usual table of groups."""
    solution.require_groups("A table of groups")
    layout = solution.layout
    if isinstance(layout, FormulaLayout):
        parts = [tables.groups(solution, effect, probs, scale) for effect in layout.effects.values()]
        return pd.concat(parts, ignore_index=True).set_axis(index(layout))
    if len(layout.unnamed) > 1:
        return tables.stacked_groups(solution, layout.unnamed, probs, scale)
    return tables.groups(solution, layout.unnamed[0], probs, scale)
