"""What is left of a working model's residuals within the levels of one factor."""

import numpy as np

from hiermodels.checks.working_model import WorkingModel
from hiermodels.maths.matrices import block_diagonal


class WithinLevels:
    """The ``residuals`` are beyond the levels' own effects, which are not shrunk, and beyond any ``trend`` in each."""

    def __init__(self, model: WorkingModel, factor: str, trend: np.ndarray | None = None) -> None:
        self.model, self.factor = model, factor
        self.codes, own = model.rows.picks[factor]
        own = own if trend is None else np.column_stack([own, trend])
        # Beside an intercept, centring keeps columns such as calendar years well apart from it.
        varies = np.ptp(own, axis=0) > 0
        own = own if varies.all() else own - own.mean(axis=0) * varies
        self.design, products = model.by_level(self.codes, own / np.abs(own).max(axis=0), self.codes.max() + 1)
        inverses = np.linalg.pinv(products, 1e-10, hermitian=True)
        self.inverse = block_diagonal(inverses)
        self.residuals = self.beyond(model.residuals[: model.count])
        self.freedom = np.count_nonzero(model.weights) - np.sum(inverses * products)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        return values - self.design @ (self.inverse @ (self.design.T @ values))
