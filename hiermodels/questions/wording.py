"""A model's quantities in words, for the summary, the report and the plots."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from hiermodels.checks import suite
from hiermodels.data import dates, meanings
from hiermodels.data.layout import Effect
from hiermodels.data.meanings import Meaning, Step
from hiermodels.data.query import ZERO, split_factor
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution
from hiermodels.text import as_text

MOST_NAMED = 5
MOST_COVARIATES_NAMED = 3


def joined(parts: Sequence[str]) -> str:
    if len(parts) < 2:
        return "".join(parts)
    if any(", " in part for part in parts):
        return "; ".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def with_the_same(covariates: Sequence[str]) -> str:
    names = covariates if len(covariates) <= MOST_COVARIATES_NAMED else ["covariates"]
    return f" with the same {joined(names)}" if names else ""


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def group(noun: Hashable, label: Hashable) -> str:
    """Ward 7, whether its label is "7" or "Ward 7"."""
    words = re.split(r"[\s,\-_]+|(?<=\D)(?=\d)", str(label).casefold()) + str(label).casefold().split()
    return str(label) if str(noun).casefold() in words else f"{noun} {label}"


def groups(labels: pd.Index) -> str:
    """The first few, each under the index's name, so that a label is never read as a count."""
    named = [group(labels.name, label) for label in labels[:MOST_NAMED]]
    return joined(named + ([f"{len(labels) - MOST_NAMED:,} more"] if len(labels) > MOST_NAMED else []))


def outlying(labels: pd.Index, upper_tail: np.ndarray, lower_tail: np.ndarray) -> str:
    """Groups by the side on which they lie. A test of several effects at once has no lower tail, and no side."""
    if np.isnan(lower_tail).all():
        return groups(labels)
    sides = {"high": labels[upper_tail < lower_tail], "low": labels[upper_tail >= lower_tail]}
    return "; ".join(f"{groups(found)} (unusually {side})" for side, found in sides.items() if len(found))


def further_ratio(predictor: str) -> str:
    return "odds ratio for an extra zero" if predictor == ZERO else f"ratio of {predictor}"


def span(row: pd.Series) -> str:
    return " to ".join(number(row[limit], row["upper"] - row["lower"], 3) for limit in ("lower", "upper"))


def where(values: Mapping[str, str]) -> str:
    conditions = [f"{name} is {value}" for name, value in values.items()]
    return f" where {joined(conditions)}" if conditions else ""


class Wording:
    """Names and numbers at one interval and display scale.

    ``outcome`` and ``unit`` are the user's words for what is estimated, as it is shown.
    """

    def __init__(
        self,
        solution: Solution,
        prob: float = 0.95,
        scale: Scale = None,
        outcome: str | None = None,
        unit: str | None = None,
    ) -> None:
        self.solution, self.hierarchy, self.layout = solution, solution.hierarchy, solution.layout
        scales.check(scale, self.hierarchy)
        self.prob, self.probs, self.percent = prob, ladder.interval(prob), f"{100 * prob:g}%"
        self.scale, self.link = scale, self.hierarchy.likelihood.link
        self.given_outcome, self.given_unit = outcome, unit
        self.outcome = outcome or (self.layout.mean_name if self.link.is_identity else self.hierarchy.outcome_words)

    @cached_property
    def coefficients(self) -> dict[str, Meaning]:
        return meanings.of_coefficients(self.layout)

    @cached_property
    def deviations(self) -> dict[str, Meaning]:
        return meanings.of_deviations(self.layout)

    @property
    def has_groups(self) -> bool:
        """Under complete pooling every deviation is zero, which leaves nothing to say of the groups."""
        return self.hierarchy.pooling.has_spread or not self.deviations

    @property
    def has_extra_zeros(self) -> bool:
        return any(own.predictor == ZERO for own in self.coefficients.values())

    @cached_property
    def group_effects(self) -> list[Effect]:
        """What a report shows of the groups: each whole unit in place of its intercept, and every other term."""
        found = []
        for effect in self.layout.effects.values() if self.has_groups else ():
            unit = [self.layout.unit(effect.factor)] if self.deviations else []
            found += unit + ([] if effect.name == f"1|{effect.factor}" else [effect])
        return list(dict.fromkeys(found))

    def noun(self, effect: Effect) -> str:
        """What one group is called. One of "district:school" is a school, but one of "school:year" is not a year."""
        name, columns = str(self.layout.labels(effect).name), self.layout.groupings[effect.factor]
        is_nested = self.deviations and self.layout.parents(effect.factor) and columns[-1] not in self.layout.groupings
        has_own_labels = is_nested and len(self.layout.column_labels(columns[-1])) == len(self.layout.labels(effect))
        return columns[-1] if has_own_labels else name

    @property
    def centre_is_mean(self) -> bool:
        """A classic model's centre is the mean of the groups' rates, which most of them lie below if it is skewed."""
        return not (self.deviations or self.link.is_identity)

    def typical(self, effect: Effect) -> str:
        """The group at the population's centre."""
        return f"{'an average' if self.centre_is_mean else 'a typical'} {self.noun(effect)}"

    def doubted(self, sentence: str, columns: Collection[str] = (), groups: bool = False, centre: bool = False) -> str:
        """A finding on these columns, the groups or the centre, which says so if a failed check undermines it."""
        doubts = [check.doubt for check in suite.run(self.solution) if check.failed]
        reasons = [
            own.reason
            for own in doubts
            if set(columns) & set(own.columns) or (groups and own.groups) or (centre and own.centre)
        ]
        if not reasons:
            return sentence
        return f"{sentence.removesuffix('.')}, but do not rely on this, because {' and '.join(reasons)}."

    # Quantities

    @property
    def ratio(self) -> str | None:
        """What a difference on the link scale is called once it is exponentiated, if it is shown so."""
        return self.link.ratio or ("ratio" if self.scale == "exp" else None)

    @property
    def ratio_outcome(self) -> str:
        """What that ratio is for."""
        if self.layout.categories is not None:
            return f"a higher {self.outcome}"
        return self.outcome + ", apart from the extra zeros," * self.has_extra_zeros

    @property
    def step_scale(self) -> Scale:
        """The display scale of coefficients and deviations."""
        return "exp" if self.ratio else scales.of_values(self.scale, self.hierarchy, natural=False)

    def _measured(self, name: str) -> str:
        """A quantity of a model with no link, on the display scale."""
        if self.given_outcome or self.scale is None:
            return name
        if not scales.is_curved(self.scale):
            return name if self.given_unit else scales.label(name, self.scale)
        if self.scale != "exp":
            return f"{scales.plural(self.scale).removesuffix('s')} (from {name})"
        if logged := re.fullmatch(r"log\(([^()]+)\)", name):
            return logged[1]
        is_named_ratio = name.startswith("log ") and name.endswith(" ratio")
        return name.removeprefix("log ") if is_named_ratio else f"ratio (antilog of {name})"

    @property
    def mean_name(self) -> str:
        """What the mean of a row is."""
        if self.link.is_identity:
            return self._measured(self.outcome)
        if self.given_outcome:
            return self.given_outcome
        # A classic model's mean, and any that has a unit, is a rate.
        kind = "rate" if self.layout.counts_events and (self.unit or not self.deviations) else self.layout.mean_kind
        if kind == "probability":
            return f"probability of {self.outcome if self.hierarchy.event else repr(self.outcome)}"
        return f"{'rate of' if kind == 'rate' else 'mean'} {self.outcome}"

    @property
    def step_name(self) -> str:
        """What a coefficient or a deviation is a difference in. It stays on the fitted scale of a correlation."""
        if not (self.link.is_identity or self.ratio):
            return f"{self.link.quantity} of {self.outcome}"
        return self.layout.outcome_name if self.step_scale is None and scales.is_curved(self.scale) else self.mean_name

    @property
    def unit(self) -> str:
        """What follows a mean or a rate: empty, or with a leading space."""
        if self.given_unit:
            return f" {self.given_unit}"
        size = self.layout.size_label
        is_counted = self.link.support[1] == 1 or size == "rows"
        if not self.layout.counts_events:
            return ""
        if not isinstance(self.scale, int | float | np.number):
            # A classic model's name for its rate has both columns in it.
            return f" per unit of {size}" if self.deviations and not is_counted else ""
        return f" per {self.scale:,.10g} {size if is_counted else f'units of {size}'}"

    @property
    def mean_axis(self) -> str:
        return f"{self.mean_name} ({self.unit.strip()})" if self.unit else self.mean_name

    @property
    def step_unit(self) -> str:
        return "" if self.ratio or scales.is_curved(self.scale) else self.unit

    @property
    def on_fitted_scale(self) -> str:
        """The scale of spreads and variances, where it is not the one shown: empty, or with a leading comma."""
        if self.ratio or not self.link.is_identity:
            return f", {self.link.scale_words or 'on the log scale'}"
        return ", on the fitted scale" if scales.is_curved(self.scale) else ""

    def step(self, step: Step) -> str:
        if step.level is not None:
            return f"for {step.variable} {step.level} against {step.reference}"
        return f"for each extra {'day' if step.variable in self.layout.dated else 'unit'} of {step.variable}"

    def name(self, effect: Effect) -> str:
        """What an effect measures, to follow "the"."""
        if effect.name in self.deviations:
            meaning, typical = self.deviations[effect.name], f"a typical {self.noun(effect)}"
            typical += "" if self.ratio and meaning.steps else with_the_same(self.layout.own_covariates(effect.factor))
            steps = "".join(f" {self.step(step)}" for step in meaning.steps) + where(meaning.where)
            if self.ratio and meaning.steps:
                return f"multiple of {typical}'s {self.ratio} for {self.outcome}{steps}"
            if self.ratio:
                return f"{self.ratio} for {self.ratio_outcome} against {typical}{steps}"
            return f"difference from {typical} in {'the change in ' if meaning.steps else ''}{self.step_name}{steps}"
        if effect.name in self.layout.further_effects:
            return effect.label
        if not self.link.is_identity:
            return (
                self.mean_name if self.given_outcome or self.unit or self.hierarchy.event else f"rate ({effect.label})"
            )
        if len(self.layout.effects) == 1:
            return self._measured(self.given_outcome or effect.label)
        times = float(np.ptp(self.layout.fitted.weights[:, -1]))
        when = effect.label.removeprefix(self.layout.outcome_name)
        label = self.outcome + re.sub(r"\d+\.\d{5,}$", lambda origin: number(float(origin[0]), times), when)
        return self._measured(label if effect.weights[0] else f"change in {label}")

    def unit_of(self, effect: Effect) -> str:
        return self.step_unit if effect.name in self.deviations else self.unit

    def axis(self, effect: Effect) -> str:
        """The name and the unit, for a heading or an axis."""
        unit = self.unit_of(effect).strip()
        return f"{self.name(effect)} ({unit})" if unit else self.name(effect)

    def estimate(self, row: pd.Series, unit: str = "") -> str:
        if row["lower"] == row["upper"]:
            return f"{number(row['median'], least=3)}{unit}"
        return f"{number(row['median'], row['upper'] - row['lower'], 3)}{unit} ({self.percent} interval {span(row)})"

    def value(self, name: str, value: float) -> str:
        """A value of a numeric covariate."""
        if name in self.layout.dated:
            return as_text(dates.as_dates(round(value)))
        return number(value, float(np.ptp(self.layout.values.numbers[name])), 3)

    @cached_property
    def at_average(self) -> str:
        """What a typical or a new group is averaged over: empty, or a clause with a leading comma."""
        layout = self.layout
        term = layout.term_of(layout.effect())
        names = [
            name for name in layout.predictors if name not in (term.predictors if term else layout.exposure_columns)
        ]
        if not names:
            return ""
        listed = f"{len(names)} covariates" if len(names) > MOST_COVARIATES_NAMED else joined(names)
        return f", averaged over the data's {listed}"

    # Parameters

    def _coefficient_words(self, meaning: Meaning) -> str:
        if not meaning.is_estimable:
            return "depends on which columns were dropped: see means()"
        if meaning.curves:
            return f"part of the curve in {joined(list(dict.fromkeys(meaning.curves)))}"
        if meaning.predictor:
            what = further_ratio(meaning.predictor) if meaning.steps else "odds of an extra zero"
            what = what if self.scale == "exp" else f"log {what}"
        elif self.scale == "exp":
            what = str(self.ratio) if meaning.steps else "value"
        elif self.link.is_identity:
            what = "change" if meaning.steps else "value"
        elif meaning.steps:
            what = f"log {self.ratio}" if self.ratio else f"change in the {self.link.quantity}"
        else:
            what = self.link.quantity
        if len(meaning.steps) > 1:
            return f"interaction of {joined([step.variable for step in meaning.steps])}"
        if meaning.steps:
            return f"{what} {self.step(meaning.steps[0])}{where(meaning.where)}"
        if len(meaning.where) > 2 or any(other.curves for other in self.coefficients.values()):
            return f"{what} with every term at zero or its reference"
        return f"typical {what}{where(meaning.where)}"

    @cached_property
    def glossary(self) -> dict[str, str]:
        """A few words for each row of the population's table."""
        on_link = self.on_fitted_scale
        words = {
            "alpha": "shape of the population",
            "beta": "inverse scale of the population" if self.link.is_exponential else "second shape of the population",
            "concentration": "alpha + beta: larger if groups are more alike",
            "share": "share of groups that have any effect",
        }
        words |= {
            name: "correlation of a group's effects"
            for name in self.solution.parameters.names
            if name.partition("[")[0] == "rho"
        }
        words |= self.hierarchy.likelihood.glossary | self.hierarchy.glossary()
        for name in {own.predictor for own in self.coefficients.values() if own.steps} & words.keys():
            words[name] += ", with its terms at zero or their reference"
        for effect in self.layout.further_effects.values():
            of, noun = split_factor(effect.factor)
            of = "the log odds of an extra zero" if of == ZERO else f"log {of}"
            words[str(effect.spread)] = (
                f"spread{' of a slope' * (not effect.name.split('|')[0].endswith(':1'))} of {of} from {noun} to {noun}"
            )
        words |= {name: self._coefficient_words(meaning) for name, meaning in self.coefficients.items()}
        words["new group's theta"] = f"{self.mean_name} in a new group"
        for name, effect in self.layout.effects.items():
            noun = self.noun(effect)
            if effect.centre:
                words[effect.centre] = f"{'average' if self.centre_is_mean else 'typical'} {self.name(effect)}"
                words[f"new group's {name}"] = f"{self.name(effect)} in a new {noun}"
            else:
                words[f"new group's {name}"] = f"how far a new {noun} is from a typical one"
            of = "" if len(self.layout.effects) == 1 or not effect.centre else f" of the {name}"
            if steps := self.deviations.get(name, Meaning((), {})).steps:
                of = f" of the effect of {joined([step.variable for step in steps])}"
            words[str(effect.spread)] = f"spread{of} from {noun} to {noun}{on_link}"
        return words
