"""How often a Bayesian decision rule would call a planned trial a success.

The posterior probability of a benefit rises with the treated arm's outcome, so for each outcome of the control arm the
rule is a boundary on the treated one's. Type I error, power and the probability of success are then one sum over the
control arm's outcomes, of the treated arm's chance of passing the boundary (Weber et al., 2021, for RBesT).
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.dataset import COUNT, NUMBER, POSITIVE
from hiermodels.errors import DataError, check_choice, check_probability
from hiermodels.evidence import mixture_arrays, trial_outcomes
from hiermodels.evidence.mixture_prior import KINDS, MixturePrior, as_mixtures, checked
from hiermodels.evidence.trial_outcomes import Outcomes

# Between this many of the control arm's outcomes, the boundary is interpolated.
MOST_KNOTS = 1500
MOST_STEPS = 400


@dataclass(frozen=True, repr=False)
class TrialDesign:
    """A trial that succeeds if P(treated is better than control by more than ``margin``) > ``probability``.

    Parameters
    ----------
    treated
        The treated arm's prior.
    control
        The control arm's prior or, for a trial with one arm, the number to beat.
    treated_size, control_size
        Patients or, for gamma priors, exposure. A control size of zero relies on the prior.
    margin
        A difference in the priors' units. It is negative for non-inferiority.
    probability
        The posterior probability that success needs.
    better
        Whether "higher" or "lower" values are better.
    sigma
        For normal priors, the sd of one patient's outcome.

    Examples
    --------
    >>> flat, history = hm.MixturePrior("beta", [1], [1], [1]), hm.MixturePrior("beta", [1], [10], [30])
    >>> design = hm.TrialDesign(flat, history, treated_size=60, control_size=20)
    >>> print(design.power(treated=0.5, control=0.25).round(2))
    0.88
    """

    treated: MixturePrior
    control: MixturePrior | float
    treated_size: float
    control_size: float | None = None
    _: KW_ONLY
    margin: float = 0.0
    probability: float = 0.975
    better: str = "higher"
    sigma: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.treated, MixturePrior):
            raise TypeError("treated must be a MixturePrior, such as hm.MixturePrior('beta', [1], [1], [1]).")
        kind = self.treated.kind
        check_choice("better", self.better, ("higher", "lower"))
        check_probability("probability", self.probability)
        checked("margin", self.margin, NUMBER)
        if not isinstance(self.control, MixturePrior):
            self._true_values("control", self.control)
        elif self.control.kind != kind:
            raise ValueError(f"Both priors must be of one kind, not {kind} and {self.control.kind}.")
        if isinstance(self.control, MixturePrior) == (self.control_size is None):
            raise ValueError("Give control_size with a prior for control, and leave it out with a number to beat.")
        if (self.sigma is None) == (kind == "normal"):
            raise ValueError("Give sigma, the sd of one patient's outcome, with normal priors and with no others.")
        checked("sigma", 1 if self.sigma is None else self.sigma, POSITIVE)
        checked("treated_size", self.treated_size, POSITIVE)
        for name in ("treated_size", "control_size"):
            checked(name, getattr(self, name) or 0, KINDS[kind].valid[1] if kind == "gamma" else COUNT)

    def __repr__(self) -> str:
        def arm(name: str, prior: MixturePrior, size: float) -> str:
            belief = repr(prior).partition("\n")[0].removeprefix("A ")
            amount = f"an exposure of {size:,g}" if prior.kind == "gamma" else f"{size:,g} patients"
            return f"    {name}: {amount}. Its prior is a {belief}."

        control = self.control
        rival = "control" if isinstance(control, MixturePrior) else f"{control:g}"
        gap = f"treated − {rival}" if self.better == "higher" else f"{rival} − treated"
        rule = f"P({gap} > {self.margin:g}) > {self.probability:g}"
        lines = [
            f"A trial in which {self.better} is better. It succeeds if {rule}.",
            arm("Treated", self.treated, self.treated_size),
            arm("Control", control, self.control_size or 0) if isinstance(control, MixturePrior) else "",
            "" if self.sigma is None else f"    One patient's outcome has the sd {self.sigma:g}.",
        ]
        return "\n".join(filter(None, lines))

    # Questions

    def power(self, treated: Any, control: Any = None) -> Any:
        """The probability of success, given the arms' true values.

        Parameters
        ----------
        treated, control
            The true values. Arrays are broadcast. A trial with no control arm needs no ``control``.

        Returns
        -------
        float or ndarray
            The power at each pair.

        Examples
        --------
        >>> flat = hm.MixturePrior("beta", [1], [1], [1])
        >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
        >>> design.power([0.4, 0.5], 0.25).round(2).tolist()
        [0.41, 0.81]
        """
        if control is None and self.control_size:
            raise ValueError("Give the control arm's true value too.")
        treated = self._true_values("treated", treated)
        treated, control = np.broadcast_arrays(treated, 0 if control is None else self._true_values("control", control))
        return self._success(list(treated.flat), list(control.flat)).reshape(treated.shape)[()]

    def type_one_error(self, control: Any = None) -> Any:
        """The probability of success if treated is better than control by exactly the margin.

        Parameters
        ----------
        control
            The control arm's true value, or an array. With a number to beat, the default is that number.

        Returns
        -------
        float or ndarray
            The error at each value.

        Examples
        --------
        >>> flat = hm.MixturePrior("beta", [1], [1], [1])
        >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
        >>> print(design.type_one_error(0.25).round(3))
        0.024
        """
        if control is None and isinstance(self.control, MixturePrior):
            raise ValueError("Give the control arm's true value. With an informative prior, the error depends on it.")
        control = self._true_values("control", self.control if control is None else control)
        return self.power(self._true_values("control and the margin", control + self._gap(self.margin)), control)

    def probability_of_success(
        self, treated: MixturePrior | float | None = None, control: MixturePrior | float | None = None
    ) -> float:
        """Power averaged over independent beliefs about the arms, also called assurance.

        Parameters
        ----------
        treated, control
            A mixture or a number for each arm. The defaults are the design's priors.

        Returns
        -------
        float
            The probability that the trial succeeds.

        Examples
        --------
        >>> flat = hm.MixturePrior("beta", [1], [1], [1])
        >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
        >>> round(design.probability_of_success(hm.MixturePrior("beta", [1], [10], [10]), 0.25), 2)
        0.71
        """
        beliefs = {"treated": self.treated if treated is None else treated}
        beliefs["control"] = self.control if control is None else control
        for name, belief in beliefs.items():
            if not isinstance(belief, MixturePrior):
                self._true_values(name, belief)
            elif belief.kind != self.treated.kind:
                raise ValueError(f"{name} must be a {self.treated.kind} mixture, not a {belief.kind} one.")
        return float(self._success([beliefs["treated"]], [beliefs["control"]])[0])

    def operating_characteristics(self, effect: float | None = None, control: Any = None) -> pd.DataFrame:
        """The type I error and the power, by the control arm's true value.

        Parameters
        ----------
        effect
            By how much treated is truly better, for the power.
        control
            The true control values. The default spans 99% of the control prior.

        Returns
        -------
        DataFrame
            By control value: ``type_one_error`` and, with ``effect``, ``power``. A cell is NaN where treated would
            leave its range.

        Examples
        --------
        >>> flat = hm.MixturePrior("beta", [1], [1], [1])
        >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
        >>> design.operating_characteristics(effect=0.25, control=[0.2, 0.4]).round(3)
                 type_one_error  power
        control
        0.2               0.023  0.840
        0.4               0.025  0.803
        """
        control = self.control if control is None else control
        if isinstance(control, MixturePrior):
            control = np.linspace(control.quantile(0.005), control.quantile(0.995), 41)
        values = self._true_values("control", control).ravel()
        gaps = {"type_one_error": self.margin} | (
            {} if effect is None else {"power": checked("effect", effect, NUMBER)}
        )
        treated = np.array([values + self._gap(gap) for gap in gaps.values()])
        lowest, highest = self._range
        possible, found = (treated >= lowest) & (treated <= highest), np.full(treated.shape, np.nan)
        if possible.any():
            found[possible] = self.power(treated[possible], np.broadcast_to(values, treated.shape)[possible])
        return pd.DataFrame(found.T, index=pd.Index(values, name="control"), columns=list(gaps))

    def critical_value(self, control: Any = None) -> Any:
        """The least favourable count, or mean, in the treated arm that succeeds.

        Parameters
        ----------
        control
            The control arm's count or mean, or an array of them. Leave it out if there is no control arm.

        Returns
        -------
        float or ndarray
            NaN where no count would succeed.

        Examples
        --------
        >>> flat = hm.MixturePrior("beta", [1], [1], [1])
        >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
        >>> design.critical_value([10, 15]).tolist()
        [20.0, 26.0]
        """
        if (control is None) == bool(self.control_size):
            raise ValueError("Give the control arm's outcome if the trial has a control arm, and not otherwise.")
        outcomes = checked("control", 0 if control is None else control, KINDS[self.treated.kind].valid[0])
        if self.treated.kind == "beta" and (outcomes > (self.control_size or 0)).any():
            raise DataError(f"control must be no more than the arm's {self.control_size:g} patients.")
        distinct, codes = np.unique(outcomes, return_inverse=True)
        found = self._boundary(distinct)[codes].reshape(outcomes.shape)
        if self._is_count:
            found = found - (self.better == "lower")
            found = np.where((found < 0) | (found > self._largest), np.nan, found)
        return found[()]

    # The boundary

    @property
    def _range(self) -> np.ndarray:
        return KINDS[self.treated.kind].distribution.support()

    @property
    def _is_count(self) -> bool:
        return self.treated.kind != "normal"

    @property
    def _largest(self) -> float:
        return self.treated_size if self.treated.kind == "beta" else np.inf

    def _gap(self, benefit: Any) -> Any:
        """Treated less control, when treated is better by this much."""
        return benefit if self.better == "higher" else -benefit

    def _true_values(self, name: str, values: Any) -> np.ndarray:
        array, (lowest, highest) = checked(name, values, NUMBER), self._range
        if (outside := (array < lowest) | (array > highest)).any():
            raise DataError(f"{name} must lie between {lowest:g} and {highest:g}, not at {array[outside][0]:g}.")
        return array

    def _size(self, size: float) -> float:
        """As ``update`` takes it."""
        return size if self.sigma is None else self.sigma / np.sqrt(size)

    def _is_past(self, treated: np.ndarray, control: np.ndarray) -> np.ndarray:
        """Whether each treated outcome is on the high side of the boundary."""

        def posterior(prior: MixturePrior, y: np.ndarray, size: float | None) -> mixture_arrays.Mixtures:
            if size:
                return mixture_arrays.updated(as_mixtures(prior), y, np.full(len(y), self._size(size)))
            parts, weights = as_mixtures(prior)
            return mixture_arrays.Mixtures(parts[:, np.zeros(len(y), int)], weights.repeat(len(y), axis=1))

        first, gap = posterior(self.treated, treated, self.treated_size), self._gap(self.margin)
        if isinstance(self.control, MixturePrior):
            above = mixture_arrays.exceeds(first, posterior(self.control, control, self.control_size), gap)
        else:
            above = 1 - (first.weights * mixture_arrays.below(first.parts, self.control + gap)).sum(axis=0)
        return above > self.probability if self.better == "higher" else above >= 1 - self.probability

    def _bracket(self, control: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Treated outcomes on each side of the boundary. Those just outside a count's range stand for "none"."""
        ends, step = [], 1.0 if self._is_count else self._size(self.treated_size)
        for side, limit in ((-1, -1.0 if self._is_count else -np.inf), (1, self._largest + 1)):
            if np.isfinite(limit):
                ends.append(np.full(len(control), limit))
                continue
            reach = np.full(len(control), side * step)
            for _ in range(MOST_STEPS):
                if not (short := self._is_past(reach, control) == (side < 0)).any():
                    break
                reach[short] *= 2
            ends.append(reach)
        return ends[0], ends[1]

    def _boundary(self, control: np.ndarray) -> np.ndarray:
        """The lowest treated outcome that is past it, for control outcomes in rising order.

        It rises with them, so its values at every second one bracket the rest.
        """
        found, known = np.empty(len(control)), np.zeros(len(control), bool)
        if len(control) > 8:
            known[::2] = known[-1] = True
            found[known] = self._boundary(control[known])
            rest = np.flatnonzero(~known)
            low, high = found[rest - 1] - self._is_count, found[rest + 1]
        else:
            low, high = self._bracket(control)
        asked, resolution = control[~known], 1 if self._is_count else 1e-7 * self._size(self.treated_size)
        while (live := np.flatnonzero(high - low > np.maximum(resolution, 1e-15 * np.abs(high)))).size:
            middle = (low[live] + high[live]) / 2
            middle = np.floor(middle) if self._is_count else middle
            past = self._is_past(middle, asked[live])
            high[live[past]], low[live[~past]] = middle[past], middle[~past]
        found[~known] = high
        return found

    def _outcomes(self, truth: MixturePrior | float, size: float | None) -> Outcomes:
        if not size:
            return Outcomes(np.zeros(1), np.ones(1))
        return trial_outcomes.outcomes(self.treated.kind, truth, self._size(size))

    def _success(self, treated: list[Any], control: list[Any]) -> np.ndarray:
        """For each pair of true values, or of beliefs about them."""
        controls = {truth: self._outcomes(truth, self.control_size) for truth in dict.fromkeys(control)}
        knots = np.unique(np.concatenate([each.values for each in controls.values()]))
        if len(knots) > MOST_KNOTS:
            # A count's boundary bends most near zero.
            spacing = np.linspace(0, 1, MOST_KNOTS) ** (2 if self._is_count else 1)
            knots = knots[np.unique(np.round(spacing * (len(knots) - 1)).astype(int))]
        at_knots, found = self._boundary(knots), []
        for first, second in zip(treated, control, strict=True):
            values, chances = controls[second]
            boundary = np.interp(values, knots, at_knots)
            boundary = np.round(boundary) if self._is_count else boundary
            short = chances @ trial_outcomes.below(self.treated.kind, first, self._size(self.treated_size), boundary)
            found.append(1 - short if self.better == "higher" else short)
        return np.clip(found, 0, 1)
