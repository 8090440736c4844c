"""A posterior in a few lines, as text and as HTML."""

import html
import textwrap
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from hiermodels.checks import suite
from hiermodels.errors import check_whole
from hiermodels.formatting import WIDTH, as_text, formatted
from hiermodels.questions import cautions, effects, findings, means, sensitivity, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution
from hiermodels.questions.standing import Standing, standing
from hiermodels.questions.wording import Wording
from hiermodels.text import printable

MOST_COEFFICIENTS = 6
MOST_COMPARISONS = 12
GROUPS = findings.GROUPS
# The tables whose rows are all in one unit.
ALIKE = GROUPS, effects.HEADING
THE_REST = "For the groups, the priors and every coefficient, use summary() (--all-groups)."
EVERY_GROUP = "For every group, use summary(rows=None) (--all-groups)."


@dataclass(frozen=True)
class Summary:
    """What printing a posterior shows, in parts.

    Attributes
    ----------
    title : str
        The model, and how it was solved.
    cautions : list of str
        The things that a reader must not miss.
    findings : list of str
        The answer, in sentences.
    tables : dict
        By heading: a formula's "Effects on ...", the "Population", and the groups, whose headings start with "Groups".
    glossary : dict
        A few words for each row of the population's table.
    notes, footnotes : list of str
        How the data were read and the priors; then remarks on the tables and the computation.
    leading : int
        How many of the findings come before the table of effects.

    Examples
    --------
    >>> hm.examples.pumps().exact().summary().tables["Population"].index.tolist()
    ['mu', 'tau', 'alpha', 'beta', "new group's theta"]
    """

    title: str
    notes: list[str]
    tables: dict[str, pd.DataFrame]
    footnotes: list[str]
    cautions: list[str]
    findings: list[str] = field(default_factory=list)
    glossary: dict[str, str] = field(default_factory=dict)
    leading: int = 0

    def _in_order(self) -> list[list[str] | str]:
        """Runs of findings, and the headings of tables."""
        first = [name for name in self.tables if name.startswith(effects.HEADING)]
        others = [name for name in self.tables if name not in first]
        runs = [self.findings[: self.leading], self.findings[self.leading :]] if first else [[], self.findings]
        parts: list[list[str] | str] = [runs[0], *first, runs[1], *others]
        return [part for part in parts if part]

    def _table_text(self, name: str) -> str:
        lines = as_text(self.tables[name], alike=name.startswith(ALIKE)).split("\n")
        if name == "Population" and len(lines) == len(self.tables[name]) + 1:
            words = ["", *(printable(self.glossary.get(row, "")) for row in self.tables[name].index)]
            lines = [f"{line}  {meaning}".rstrip() for line, meaning in zip(lines, words, strict=True)]
        return "\n".join([printable(name), *lines])

    def __repr__(self) -> str:
        def wrapped(lines: list[str], prefix: str = "") -> str:
            return "\n".join(textwrap.fill(prefix + printable(line), WIDTH, subsequent_indent="  ") for line in lines)

        parts = [
            wrapped([self.title]),
            wrapped(self.cautions, "Warning: "),
            *(self._table_text(part) if isinstance(part, str) else wrapped(part, "- ") for part in self._in_order()),
            wrapped([*self.notes, *self.footnotes]),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        def lines(texts: list[str], prefix: str = "") -> str:
            return f"<p>{'<br>'.join(prefix + html.escape(text) for text in texts)}</p>" if texts else ""

        def table(name: str, frame: pd.DataFrame) -> str:
            if name == "Population":
                frame = frame.assign(meaning=[self.glossary.get(row, "") for row in frame.index])
            return f"<p><b>{html.escape(name)}</b></p>{formatted(frame, name.startswith(ALIKE)).to_html()}"

        def listed(texts: list[str]) -> str:
            return f"<ul>{''.join(f'<li>{html.escape(text)}</li>' for text in texts)}</ul>"

        body = "".join(table(x, self.tables[x]) if isinstance(x, str) else listed(x) for x in self._in_order())
        # The classes stop a notebook from typesetting a label such as $x$.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{lines(self.cautions, '<b>Warning:</b> ')}{body}"
            f"{lines([*self.notes, *self.footnotes])}</div>"
        )


def _moment_notes(shown: list[pd.DataFrame], scale: Scale) -> list[str]:
    if scales.is_curved(scale):
        fitted = "log" if scale == "exp" else "fitted"
        return [
            f"Effects on the {fitted} scale are shown as {scales.plural(scale)}, which have no mean or sd here. "
            f"Spreads stay on the {fitted} scale."
        ]
    rows = pd.concat([table[["mean", "sd"]] for table in shown]).isna()
    notes = []
    for missing, what in ((rows["mean"], "mean or sd"), (rows["sd"] & ~rows["mean"], "sd")):
        if missing.any():
            notes.append(
                f"No {what} exists for {', '.join(rows.index[missing])}, as is usual where very large values cannot be "
                "ruled out entirely. The medians and intervals are not affected."
            )
    return notes


def _groups(words: Wording, found: Standing, rows: int | None) -> tuple[str, pd.DataFrame]:
    """A heading and a table, which past so many ``rows`` has only the extremes."""
    table, heading = found.table.drop(columns="verdict", errors="ignore"), f"{GROUPS}: {found.heading}"
    if found.is_standardised:
        table = found.table[["observed", "expected", "median", "lower", "upper", "verdict"]]
    if rows is None or len(table) <= rows:
        return heading, table
    order, half = tables.descending(table), min(5, rows // 2)
    chosen, heading = (
        [*order[:half], *order[-half:]],
        f"{heading}; the {half} highest and {half} lowest of {len(table):,}",
    )
    # A table of groups often ends with the newest, which is the one in question.
    is_in_question = not words.deviations and words.layout.has_data(found.effect)[-1]
    if is_in_question and rows > 2 * half and len(table) - 1 not in chosen:
        return f"{heading}, and the last", table.iloc[[*chosen, -1]]
    return heading, table.iloc[chosen]


def _notes(words: Wording, brief: bool) -> list[str]:
    solution, layout, notes = words.solution, words.layout, []
    stated = "; ".join(f"{name} ~ {prior}" for name, prior in solution.parameters.priors.items())
    if stated and not (solution.is_fixed or brief):
        notes.append(f"Priors: {stated}.")
    is_multiplied = words.scale is not None and not scales.is_curved(words.scale)
    shown_as = f" Shown: {scales.label('effects', words.scale)}." if is_multiplied else ""
    notes.append(f"Estimates are medians. Intervals are {words.percent}, equal-tailed.{shown_as}")
    if empty := np.count_nonzero(~layout.has_data(layout.effect())):
        is_related = layout.effect().factor in layout.related
        source = "are estimated from those related to them" if is_related else "show the population's distribution"
        notes.append(f"Groups with {words.hierarchy.without_data}: {empty:,}. They {source}, and get no rank.")
    return notes


def _briefly(words: Wording, table: pd.DataFrame) -> pd.DataFrame:
    """Without the parts of curves, which mean nothing alone, and the new group, which a sentence has."""
    curved = {column for own in words.coefficients.values() for column in own.curves}
    spared = [name for name, own in words.coefficients.items() if own.curves or curved & set(own.across)]
    return table.drop([*spared, "new group's theta"], errors="ignore")[["median", "lower", "upper"]]


def population(words: Wording) -> pd.DataFrame:
    """The hyperparameters, and a new group."""
    solution, probs, scale = words.solution, words.probs, words.scale
    table = tables.population(solution, probs, scale)
    if not words.hierarchy.pooling.has_spread:
        return table
    new = means.new_group(solution, {}, probs, scale).drop(list(words.layout.effects) if words.deviations else [])
    return pd.concat([table, new.rename("new group's {}".format)])


def summary(
    solution: Solution,
    title: str,
    notes: list[str],
    verdict: tuple[bool, str],
    prob: float,
    scale: Scale,
    rows: int | None,
    brief: bool,
) -> Summary:
    check_whole("rows", 2 if rows is None else rows, 2)
    words = Wording(solution, prob, scale)
    brief, overall = brief and bool(words.deviations), population(words)
    compared = effects.effects(words, MOST_COMPARISONS)
    shown = {compared.heading: compared.table} if compared else {}
    shown |= {"Population": _briefly(words, overall) if brief else overall} if len(overall) else {}
    of_groups, moments = [], [overall]
    for effect in solution.layout.unnamed if words.has_groups else []:
        found = standing(words, effect)
        of_groups += findings.verdicts(words, found) or findings.extremes(words, found)
        if not brief:
            heading, shown[heading] = _groups(words, found, rows)
        if not words.deviations:
            moments.append(found.table[["mean", "sd"]].sum(skipna=False).to_frame(f"some groups' {effect.name}").T)
    covariates = findings.coefficients(words, MOST_COEFFICIENTS, compared)
    sections = findings.arranged(words, findings.population(words), covariates, of_groups)
    sentences = [sentence for section in sections.values() for sentence in section]
    leading = sum(map(len, list(sections.values())[: list(sections).index(findings.COVARIATES) + 1]))

    notes = [note for note in notes if note not in sentences] + _notes(words, brief)
    footnotes = _moment_notes(moments, scale) if scales.is_curved(scale) or not brief else []
    warned = cautions.cautions(solution, thorough=True)
    if brief:
        notes.append(THE_REST)
    elif words.has_groups and rows is not None and len(solution.layout.labels(solution.layout.effect())) > rows:
        notes.append(EVERY_GROUP)
    if cautions.has_few_groups(solution):
        result = sensitivity.sensitivity(solution, words.probs, scale)
        shown["Prior sensitivity"] = result.table
        footnotes.append(result.statement)
    trusted, sentence = verdict
    shown = {name: tables.without_fixed_limits(solution, table.copy()) for name, table in shown.items()}
    if trusted:
        footnotes += filter(None, [sentence])
    footnotes.append(suite.covered(solution))
    return Summary(
        title, notes, shown, footnotes, warned if trusted else [sentence, *warned], sentences, words.glossary, leading
    )
