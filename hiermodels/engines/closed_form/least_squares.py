"""What the groups' own fits say, before any prior."""

from functools import cached_property

import numpy as np

from hiermodels.engines.closed_form.shapes import Shape
from hiermodels.engines.statistics import Stats
from hiermodels.maths import matrices


class LeastSquares:
    """``outcome`` is every row's value. It gives the size of rounding errors, and a scale when nothing else does."""

    def __init__(self, shape: Shape, stats: Stats, outcome: np.ndarray, known_sigma: float | None) -> None:
        self.shape, self.stats, self.outcome, self.known_sigma = shape, stats, outcome, known_sigma
        self.rows, self.within = stats["rows"].sum(), stats["within"].sum()

    @cached_property
    def freedom(self) -> float:
        """Rows left over once each group has its own fit."""
        return float(self.rows - self.shape.rank(self.stats).sum())

    def is_rounding(self, sum_of_squares: float) -> bool:
        return bool(sum_of_squares <= self.rows * (1e-14 * np.abs(self.outcome).max()) ** 2)

    def information(self, gram: np.ndarray) -> np.ndarray:
        """The sum over groups of G ⊗ x x'."""
        design = self.stats["design"]
        return np.block([[(design.T * weight[0]) @ design for weight in row] for row in gram])

    @cached_property
    def pooled_fit(self) -> np.ndarray:
        """The pooled least-squares coefficients. Sums of squares are taken about them, to keep their digits."""
        gram = self.shape.gram(self.stats)[0]
        information = self.information(gram)
        scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), 1))
        inverse = np.linalg.pinv(information / np.outer(scale, scale), hermitian=True) / np.outer(scale, scale)
        offset, design = np.zeros(len(scale)), self.stats["design"]
        for _ in range(2):  # The second pass removes the first one's rounding.
            residual = self.stats["estimate"].T - offset.reshape(len(gram), -1) @ design.T
            offset = offset + inverse @ (matrices.apply(gram[:, :, 0], residual) @ design).ravel()
        return offset

    @property
    def centred_estimates(self) -> np.ndarray:
        return self.stats["estimate"] - self.stats["design"] @ self.pooled_fit.reshape(len(self.shape.effects), -1).T

    @cached_property
    def patterns(self) -> tuple[Stats, np.ndarray]:
        return self.shape.patterns(self.stats, np.hstack([self.stats["design"], self.centred_estimates]))

    def guess(self) -> dict[str, float]:
        """Rough values of the variance parameters. The covariance of the estimates bounds Σ."""
        if self.known_sigma:
            sigma = self.known_sigma
        elif self.is_rounding(self.within):
            sigma = 0.5 * float(np.std(self.outcome) or np.abs(self.outcome).max() or 1)
        else:
            sigma = float(np.sqrt(self.within / self.freedom))
        gram, determinant = self.shape.gram(self.stats)
        full = determinant[0] > 0
        if full.any():
            noise = matrices.adjugate(gram[:, :, 0, full]) / determinant[0, full]
            typical = np.argsort(noise[-1, -1])[full.sum() // 2]
            estimates = self.stats["estimate"][full] - self.stats["estimate"][full].mean(axis=0)
            covariance = estimates.T @ estimates / max(full.sum() - 1, 1) + 0.25 * sigma**2 * noise[:, :, typical]
        else:
            covariance = np.diag(sigma**2 / np.diagonal(gram[:, :, 0].mean(axis=-1)))
        sds = np.sqrt(np.diag(covariance))
        return dict(zip(self.shape.spreads, sds, strict=True)) | {"sigma": sigma, "rho": covariance[0, -1] / sds.prod()}

    def exact_fits(self, own: bool, common: bool) -> dict[str, str]:
        """Why sigma could be zero, if the groups' ``own`` fits, or one ``common`` fit, pass through every row."""
        if self.known_sigma or not self.is_rounding(self.within):
            return {}
        causes = {}
        if own:
            causes["own"] = (
                "no group has more rows than its own fit needs, so nothing measures the residual sd sigma"
                if self.freedom == 0
                else "there is no residual variation: each group's rows lie exactly on its fit, so sigma could be 0"
            )
        misfit = matrices.quadratic(self.shape.gram(self.stats)[0], self.centred_estimates.T[:, None]).sum()
        if common and self.is_rounding(misfit):
            causes["common"] = (
                "there is no residual variation: one common fit passes through every row, so sigma could be 0"
            )
        return causes
