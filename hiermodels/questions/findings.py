"""A posterior's results in sentences that stand alone. The summary and the report both use them."""

import numpy as np
import pandas as pd

from hiermodels.data import meanings
from hiermodels.data.layout import Effect
from hiermodels.data.meanings import Meaning, Step
from hiermodels.data.scope import NEW, TYPICAL, ScopeOptions
from hiermodels.errors import listing
from hiermodels.formatting import number, percentage
from hiermodels.inference import ladder
from hiermodels.questions import drawing, means, meta, profiling, summaries, survival, tables, wording
from hiermodels.questions import scale as scales
from hiermodels.questions.effects import Effects
from hiermodels.questions.scale import Scale
from hiermodels.questions.standing import HIGHER, LOWER, Standing, is_standardised
from hiermodels.questions.wording import Wording, capital, joined
from hiermodels.text import as_text

MOST_CATEGORIES_NAMED = 11
OVERALL, COVARIATES, GROUPS = "Overall", "Covariates", "Groups"


def share(value: float) -> str:
    return percentage(value).replace("<", "under ").replace(">", "over ")


def _share_with_interval(words: Wording, row: pd.Series) -> str:
    if row["lower"] == row["upper"]:
        return f"{row['median']:.0%}"
    if row["upper"] < 0.001 or row["lower"] > 0.99:
        return f"{share(row['median'])} (as is all its {words.percent} interval)"
    # Whole percentages would make a small share's limits look alike.
    text = "{:.1%}".format if row["upper"] < 0.1 else share
    return f"{text(row['median'])} ({words.percent} interval {text(row['lower'])} to {text(row['upper'])})"


def _new_group(words: Wording, name: str, noun: str, row: pd.Series) -> str:
    if row["lower"] == row["upper"]:
        return (
            f"In a new {noun}{words.at_average}, the {name} would be the same, as no spread between groups was found."
        )
    return (
        f"In a new {noun}{words.at_average}, the {name} would lie from {wording.span(row)}{words.unit}, with "
        f"{words.percent} probability."
    )


def _estimate(words: Wording, summary: np.ndarray, scale: Scale, unit: str = "") -> str:
    return words.estimate(pd.Series(ladder.five(scales.summary(summary, scale))), unit)


def _typical(words: Wording, effect: Effect | None = None) -> str:
    summary = drawing.summarise(words.solution, means.typical(words.solution, effect), words.probs)[:, 0]
    return _estimate(words, summary, scales.of_values(words.scale, words.hierarchy, natural=True), words.unit)


def _excess(words: Wording) -> list[str]:
    """The model takes any overall gap from the user's expected events into its centre, so this says how large it is."""
    if (expected := words.hierarchy.expected) is None:
        return []
    ratio = _estimate(words, profiling.overall_ratio(words.solution, words.probs), None)
    total = f"{expected.sum():,.0f}" if expected.sum() >= 100 else number(expected.sum(), least=3)
    counts = f"{words.layout.outcome.sum():,.0f} were observed, and {total} expected"
    return [
        f"Overall, the ratio of {words.layout.outcome_name} to the expected number is {ratio}: {counts}. Groups are "
        "compared with a typical group, and not with that expected number."
    ]


def _population_of_effect(words: Wording, effect: Effect) -> list[str]:
    solution, name, noun = words.solution, words.name(effect), words.noun(effect)
    population = tables.population(solution, words.probs, words.scale)
    centre = (
        _typical(words, effect)
        if words.layout.covariates
        else words.estimate(population.loc[effect.centre], words.unit)
    )
    if not words.hierarchy.pooling.has_spread:
        return [f"The {name}, taken to be the same in every {noun}{words.at_average}, is {centre}."]
    if words.hierarchy.null is not None:
        with_effect = _share_with_interval(words, population.loc["share"])
        return [
            words.doubted(f"The share of groups that have any effect is {with_effect}.", groups=True),
            f"In a typical {noun} that has an effect{words.at_average}, the {name} is {centre}.",
        ]
    new = means.new_group(solution, {}, words.probs, words.scale).loc[effect.name]
    sentences = [
        f"In {words.typical(effect)}{words.at_average}, the {name} is {centre}.",
        _new_group(words, name, noun, new),
    ]
    if words.centre_is_mean and new["lower"] < new["upper"]:
        sentences[1] += f" It is as likely to be below {number(new['median'], least=3)} as above."
    return sentences


def _nouns(words: Wording) -> str:
    return joined(list(dict.fromkeys(words.noun(effect) for effect in words.layout.effects.values())))


def _population_of_times(words: Wording, nouns: str) -> list[str]:
    """A mean time rests on the far tail, which censoring hides, so these are medians."""
    scale = scales.of_values(words.scale, words.hierarchy, natural=True)

    def median_time(groups: str) -> pd.Series:
        def find() -> pd.DataFrame:
            return survival.time_to(words.solution, 0.5, ScopeOptions(groups=groups), words.probs)

        row = words.solution.cached(("median time", groups, *words.probs), find).iloc[0]
        return scales.shown(row, scale)

    name, typical = f"median of {words.outcome}", median_time(TYPICAL)
    is_late = typical["median"] > scales.shown(words.layout.outcome.max(), scale)
    late = " That is after the data end, so it rests on the family's shape." * bool(is_late)
    sentences = [f"In a typical {nouns}{words.at_average}, the {name} is {words.estimate(typical, words.unit)}.{late}"]
    return sentences + (
        [_new_group(words, name, nouns, median_time(NEW))] if words.hierarchy.pooling.has_spread else []
    )


def _population_of_rows(words: Wording) -> list[str]:
    solution, nouns = words.solution, _nouns(words)
    name = (
        f"mean {words.mean_name}" if words.link.is_identity and not scales.is_curved(words.scale) else words.mean_name
    )
    if words.layout.is_time:
        return _population_of_times(words, nouns)
    included = ", zeros included," * words.has_extra_zeros
    who = f"In a typical {nouns}" if words.solution.has_group_term else "Overall"
    sentences = [f"{who}{words.at_average}, the {name}{included} is {_typical(words)}."]
    if words.layout.categories is not None and len(words.layout.categories) <= MOST_CATEGORIES_NAMED:
        table = means.means(solution, ScopeOptions(groups=TYPICAL, each_category=True), words.probs, None)
        shares = [f"{share(chance)} for {as_text(label)}" for label, chance in table["median"].items()]
        sentences.append(f"There, the probabilities are {joined(shares)}.")
    if words.hierarchy.pooling.has_spread:
        new = means.new_group(solution, {}, words.probs, words.scale).loc["theta"]
        sentences.append(_new_group(words, name, nouns, new))
    return sentences


def _meta_analysis(words: Wording, found: meta.Findings) -> list[str]:
    """In the words of that field."""
    effect = words.layout.effect()
    name = words.mean_name if words.deviations else words.name(effect)
    pooled = words.estimate(found.table.loc[meta.POOLED], words.unit)
    sentence = f"Pooled effect{words.at_average}: the {name} is {pooled}."
    # A probability near 0 or 1 would outweigh any doubt beside it.
    is_doubted = (stated := words.doubted(sentence, centre=True)) != sentence
    sentences = [stated if is_doubted else f"{sentence} {found.probability_text()}".strip(". ") + "."]
    if meta.PREDICTION in found.table.index:
        new = _new_group(words, name, _nouns(words), found.table.loc[meta.PREDICTION])
        sentences += [
            words.doubted(f"Prediction interval: {new[0].lower()}{new[1:]}", centre=True),
            f"Heterogeneity: {found.heterogeneity_text()}. tau is the spread of the true effects"
            f"{words.on_fitted_scale}, and I² is their share of the estimates' variance.",
        ]
    return sentences


def _variance_shares(words: Wording) -> list[str]:
    if not words.hierarchy.has_variance:
        return []
    table = tables.heterogeneity(words.solution, words.probs, None)
    factors = {effect.factor: words.noun(effect) for effect in words.layout.effects.values()}
    is_meta = "residual share" not in table.index
    shares = [(table.loc[f"I2[{name}]" if is_meta else f"share[{name}]"], noun) for name, noun in factors.items()]
    # Over an infinite variance every share is zero, which would read as if the groups might not differ.
    if not words.hierarchy.likelihood.has_variance and not any(row["lower"] for row, _ in shares):
        return ["The rows' tails may be too heavy to have a variance, so no ICC is given. Compare tau with sigma."]
    parts = [f"{_share_with_interval(words, row)} lies between one {noun} and another" for row, noun in shares]
    left = " that the covariates leave" if words.layout.covariates else ""
    on_link = "" if words.link.is_identity else words.on_fitted_scale
    icc = "That is the ICC" if len(parts) == 1 else "Each is an ICC"
    rest = "The rest is sampling error." if is_meta else f"{icc}, and the rest is from row to row."
    sentence = f"Of the variance in {words.outcome}{left}{' (I²)' if is_meta else on_link}, {'; '.join(parts)}."
    return [f"{words.doubted(sentence, groups=True)} {rest}"]


def population(words: Wording) -> list[str]:
    """The typical group, a new one, and how much groups differ."""
    pooling = words.hierarchy.pooling
    if not pooling.has_centre:
        return []
    shares = _variance_shares(words) if words.deviations and pooling.has_spread else []
    if found := meta.findings(words.solution, words.prob, words.scale):
        has_levels = len({effect.factor for effect in words.layout.effects.values()}) > 1
        pooled, *rest = _meta_analysis(words, found)
        return [pooled, *words.hierarchy.findings(), *rest, *(shares if has_levels else [])]
    if words.deviations:
        return _population_of_rows(words) + shares
    return [text for effect in words.layout.effects.values() for text in _population_of_effect(words, effect)]


def _coefficient(words: Wording, name: str, meaning: Meaning) -> str:
    summary = summaries.of_parameter(words.solution, name, words.probs)
    estimate = _estimate(words, summary, *(("exp", "") if meaning.predictor else (words.step_scale, words.step_unit)))
    quantity = words.name(meaning.effect) if meaning.effect and len(words.layout.effects) > 1 else words.step_name
    if meaning.predictor:
        claim = f"the {wording.further_ratio(meaning.predictor)} is"
    elif words.link.ratio:
        claim = f"the {words.ratio} for {words.ratio_outcome} is"
    elif words.ratio:
        claim = f"the {quantity} is multiplied by"
    else:
        article = "the " if quantity.startswith("change") or not words.link.is_identity else ""
        claim = f"the difference in {article}{quantity} is"
    opening = capital(words.step(meaning.steps[0])) + (f",{wording.where(meaning.levels)}" if meaning.levels else "")
    return f"{opening}, {claim} {estimate}."


def coefficients(words: Wording, most: int, compared: Effects | None = None) -> list[str]:
    """Those that mean something alone: per what unit, and against which level. For counts they are ratios.

    Curves and interactions are left to the table of effects, ``compared``, and only their doubts are stated.
    """

    def is_past_the_data(step: Step) -> bool:
        """A ratio for one whole unit of a share, say, is huge and holds nowhere."""
        numbers = words.layout.values.numbers
        is_compared = compared is not None and step.variable in compared.columns and step.variable in numbers
        return is_compared and bool(words.ratio) and np.ptp(numbers[step.variable]) < 1

    plain = {
        name: own
        for name, own in words.coefficients.items()
        if len(own.steps) == 1 and own.is_estimable and not (own.curves or own.across or is_past_the_data(own.steps[0]))
    }
    stated = list(plain.items())[:most]
    sentences = [words.doubted(_coefficient(words, name, own), own.columns) for name, own in stated]
    if len(plain) > most:
        sentences.append(f"The population's table has the other coefficients ({len(plain) - most:,}).")
    for column in compared.columns if compared else ():
        sentence = f"The table of effects compares values of {column}."
        if all(column not in own.columns for _, own in stated) and words.doubted(sentence, [column]) != sentence:
            sentences.append(words.doubted(sentence, [column]))
    if compared and compared.left_out:
        sentences.append(f"The table of effects leaves out {listing(compared.left_out)}. See pairwise().")
    return sentences


def is_profiling(words: Wording) -> bool:
    """Whether the likely question is who differs: groups' events are adjusted for their cases, and for nothing else."""
    effect = words.layout.effect()
    return words.has_groups and is_standardised(words, effect) and not words.layout.own_covariates(effect.factor)


def arranged(words: Wording, overall: list[str], covariates: list[str], groups: list[str]) -> dict[str, list[str]]:
    """Sections of sentences, with the answer to the likely question first."""
    if not words.deviations or meta.is_meta_analysis(words.solution):
        return {OVERALL: overall, COVARIATES: covariates, GROUPS: groups}
    if is_profiling(words):
        return {GROUPS: _excess(words) + groups, COVARIATES: covariates, OVERALL: overall}
    return {COVARIATES: covariates, OVERALL: _excess(words) + overall, GROUPS: groups}


def extremes(words: Wording, standing: Standing, p_highest: pd.Series | None = None) -> list[str]:
    """The highest and the lowest group."""
    has_data = words.layout.has_data(standing.effect)
    table, noun = standing.table[has_data], standing.table.index.name
    if not table["median"].max() - table["median"].min() > 1e-12 * table["median"].abs().max():
        return []
    first, last = tables.descending(table)[[0, -1]]

    def named(row: int) -> str:
        ties = int((table["median"] == table["median"].iloc[row]).sum()) - 1
        who = wording.group(noun, table.index[row]) + (f" and {ties:,} more" if ties else "")
        return f"{who}, at {words.estimate(table.iloc[row], standing.unit)}"

    sentence = f"The {standing.name} is highest for {named(first)}, and lowest for {named(last)}."
    if p_highest is not None:
        name, chance = wording.group(noun, table.index[first]), share(p_highest[has_data].iloc[first])
        sentence += f" The probability that {name} truly is the highest is {chance}."
    return [words.doubted(sentence, groups=True)]


def whole_slopes(words: Wording, factor: str) -> list[str]:
    """The steepest and the least steep group, with the part of their slopes that their covariates explain."""
    layout, sentences = words.layout, []
    labels, unit = layout.levels(factor).labels, layout.unit(factor)
    # A slope is a difference, so it stays on the fitted scale where a curved one is shown.
    shown = Wording(words.solution, words.prob) if scales.is_curved(words.scale) else words
    for column in meanings.sloped_columns(layout, factor):
        if layout.is_continuous(column) and column not in layout.level_values(factor).names:
            table = means.slopes(words.solution, column, ScopeOptions(by=labels.name), words.probs, shown.scale)
            name = f"average change in {shown.mean_name} {words.step(Step(column))}"
            table = table.reindex(labels).rename_axis(words.noun(unit))
            sentences += extremes(words, Standing(unit, table, name, shown.unit, None))
    return sentences


def _subject(words: Wording, standing: Standing) -> str:
    """What is compared, without the comparison that a deviation's name has in it."""
    meaning = words.deviations.get(standing.effect.name)
    if meaning is None:
        return standing.name
    if not meaning.steps:
        return words.mean_name + ("" if standing.is_standardised else wording.where(meaning.where))
    steps = " ".join(map(words.step, meaning.steps)) + wording.where(meaning.where)
    return f"{words.ratio} for {words.outcome} {steps}" if words.ratio else f"change in {words.mean_name} {steps}"


def verdicts(words: Wording, standing: Standing) -> list[str]:
    """The groups that clearly differ, from the highest or the lowest estimate."""
    if standing.against is None:
        return []
    table, subject, clear = standing.table, _subject(words, standing), []
    for side in HIGHER, LOWER:
        found = table[table["verdict"] == side].sort_values("median", ascending=side == LOWER, kind="stable")
        if len(found):
            clear.append(
                f"For {len(found):,} of {len(table):,}, the {subject} is clearly {side} than "
                f"{'that of ' if words.hierarchy.null is None else ''}{standing.against}: "
                f"{wording.groups(found.index)}."
            )
    none = f"No {table.index.name} clearly differs from {standing.against} in the {subject}."
    return [words.doubted(sentence, groups=True) for sentence in clear or [none]]


def outliers(words: Wording, standing: Standing, found: pd.DataFrame) -> list[str]:
    """From the table of ``outliers()``."""
    found = found.rename_axis(standing.table.index.name)
    flagged, subject = found[found["outlier"]].sort_values("p_value", kind="stable"), _subject(words, standing)
    rate = "at a false-discovery rate of 5%"
    if flagged.empty:
        return [f"No {found.index.name} is out of line with the rest in the {subject}, {rate}."]
    is_high = flagged["upper_tail"] < flagged["lower_tail"]
    return [
        f"Out of line with the rest {rate}, with an unusually {side} {subject}: {wording.groups(labels)}."
        for side, labels in (("high", flagged.index[is_high]), ("low", flagged.index[~is_high]))
        if len(labels)
    ]
