"""Whether one row decides a coefficient, as a mistyped value can.

A row counts if leaving it out would move a coefficient by two of its sds (DFBETAS), and if the other rows say that it
should not be where it is. The second is the test of its deleted residual, with Bonferroni's correction shared out among
the rows by their leverage.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from hiermodels.checks.base import Check, Doubt
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.layout import Layout
from hiermodels.data.meanings import columns_of_coefficients
from hiermodels.text import as_text

DECISIVE_SHIFT = 2.0
ROWS_EXAMINED = 3


class _Influence(NamedTuple):
    p_value: float
    row: int
    coefficient: int
    shift: float


def _suspects(model: WorkingModel, leverage: np.ndarray) -> list[int]:
    """A rough screen, which allows for the effects of the largest factor alone."""
    effects = model.effects[model.largest]
    left = np.maximum(1 - (effects.design @ effects.inverse).multiply(effects.design).sum(axis=1) - leverage, 1e-6)
    pulls = np.abs(model.residuals[: model.count]) * np.sqrt(leverage) / left
    return list(dict.fromkeys([*np.argsort(-pulls)[:ROWS_EXAMINED].tolist(), int(leverage.argmax())]))


def _influence(model: WorkingModel, row: int, leverage: float, wanted: np.ndarray) -> _Influence:
    alone = (np.arange(model.count) == row) * float(model.weights[row] > 0)
    left = float(np.sum(model.left_of(alone[:, None]) ** 2))
    # Nothing else bears on a category's only row.
    if left < 1e-10 or not leverage > 0:
        return _Influence(1.0, row, 0, 0.0)
    deleted, freedom = model.residuals[row] / left, model.freedom - 1
    squares = max(model.residuals @ model.residuals - deleted**2 * left, 1e-300)
    scale = np.sqrt(squares / freedom if model.is_normal else max(squares / freedom, 1))
    inverse = linalg.solve_triangular(model.triangle, np.eye(len(model.triangle)))
    shifts = wanted * np.abs(inverse @ model.basis[row] * deleted) / (scale * np.linalg.norm(inverse, axis=1))
    tail = 2 * special.stdtr(freedom, -abs(deleted) * np.sqrt(left) / scale)
    p_value = min(1.0, tail * len(shifts) * (left + leverage) / leverage) if shifts.max() > DECISIVE_SHIFT else 1.0
    return _Influence(float(p_value), row, int(shifts.argmax()), float(shifts.max()))


def _described(layout: Layout, row: int, names: list[str]) -> str:
    values, effect = layout.values, layout.effect()
    cells = {layout.outcome_name: layout.outcome[row]}
    for name in names:
        is_number = name in values.numbers
        cells[name] = (
            layout.shown(name, values.numbers[name][row])
            if is_number
            else layout.column_labels(name)[values.codes[name][row]]
        )
    codes, labels = layout.levels(effect.factor)
    shown = ", ".join(f"{name} = {f'{x:.6g}' if isinstance(x, float) else as_text(x)}" for name, x in cells.items())
    return f"{labels.name} {labels[codes[row]]}, {shown}"


def check(model: WorkingModel, layout: Layout) -> list[Check]:
    columns = columns_of_coefficients(layout)
    wanted = np.array([bool(own) for own in columns])
    if not wanted.any() or model.freedom < 4:
        return []
    leverage = np.sum(model.basis[: model.count] ** 2, axis=1)
    worst = min(_influence(model, row, leverage[row], wanted) for row in _suspects(model, leverage))
    names = columns[worst.coefficient]
    message = (
        f"One row decides the effect of {' and '.join(names)}: row {worst.row} of model.data "
        f"({_described(layout, worst.row, names)}). Without it, the coefficient moves by {worst.shift:.0f} times its "
        "sd. Correct the row if it is a mistake, or name its value in na_values= if that stands for a missing one."
    )
    doubt = Doubt(f"one row decides the effect of {' and '.join(names)}", names, groups=True)
    return [Check("influential row", worst.p_value, message, doubt)]
