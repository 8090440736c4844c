"""One HTML file, which works offline, with a posterior's findings, plots, tables and checks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from hiermodels.checks import suite
from hiermodels.data.layout import Effect
from hiermodels.formatting import cells, formatted
from hiermodels.io import writing
from hiermodels.plots import own_estimates
from hiermodels.progress import Progress
from hiermodels.questions import effects, findings, summary
from hiermodels.questions.cautions import without_advice
from hiermodels.questions.scale import Scale
from hiermodels.questions.standing import standing
from hiermodels.questions.validation import validate
from hiermodels.questions.wording import Wording, joined
from hiermodels.report import columns, pictures
from hiermodels.text import FORMULA, NUMBER

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

MOST_COEFFICIENTS = 30
MOST_COMPARISONS = 60


def _groups(posterior: "Posterior", words: Wording, effect: Effect) -> tuple[list[str], dict[str, Any]]:
    """The sentences on one effect's groups, and their table."""
    pooling, found, ranks, outliers = words.hierarchy.pooling, standing(words, effect), None, None
    # Ranks are those of a group's own effect, which can be in another order than the standardised ratios.
    if (pooling.has_spread or not pooling.has_centre) and not found.is_standardised:
        ranks = posterior.ranks(effect.name, words.prob)
    sentences = findings.verdicts(words, found)
    # The largest deviation in a slope need not be the steepest slope, so those are named with the whole unit.
    if not words.deviations or effect == words.layout.unit(effect.factor):
        if not (words.deviations and words.deviations[effect.name].steps):
            sentences += findings.extremes(words, found, None if ranks is None else ranks["p_highest"])
        sentences += findings.whole_slopes(words, effect.factor)
    if own_estimates.has_outliers(words.solution, effect):
        tested = posterior.outliers(effect.name)
        if tested["p_value"].notna().any():
            outliers = tested
            sentences += findings.outliers(words, found, tested)
    return sentences, columns.table(words, found, ranks, outliers)


def _checks(posterior: "Posterior", words: Wording) -> dict[str, Any]:
    trusted, verdict = posterior.verdict()
    cautions = posterior.cautions() if trusted and not posterior.is_fixed else [verdict, *posterior.cautions()]
    found: dict[str, Any] = {"verdict": f"{verdict} {suite.covered(words.solution)}", "cautions": cautions}
    if hasattr(posterior, "diagnostics") and hasattr(posterior, "shape"):
        validation = validate(words.solution, posterior.shape, None, is_quick=True)
        table = posterior.diagnostics.table
        text = {name: cells(table[name].to_numpy(float), ".3f" if name == "rhat" else ",.0f") for name in table}
        found |= {"diagnostics": table.assign(**text), "validation": repr(validation)}
        if validation.conclusive and not validation.ok:
            found["cautions"].append(repr(validation))
    if words.hierarchy.pooling.has_spread and not posterior.is_fixed:
        found["sensitivity"] = posterior.sensitivity(words.prob, scale=words.scale)
    return found


def _methods(posterior: "Posterior", words: Wording) -> str:
    """A paragraph for a paper."""
    hierarchy, layout = words.hierarchy, words.layout
    family, size = hierarchy.title[0].lower() + hierarchy.title[1:], hierarchy.size_words
    if not words.deviations:
        size = f"{layout.row_count:,} {'row' if layout.row_count == 1 else 'rows'} in {size}"
    names = list(layout.covariates)
    covariates = f", with the covariate{'s' * (len(names) > 1)} {joined(names)}" if names else ""
    sentences = [
        f"We fitted a Bayesian {family} model with {hierarchy.pooling.words} to {size}{covariates}, using hiermodels "
        f"{posterior.versions['hiermodels']}."
    ]
    if posterior.model.priors and not posterior.is_fixed:
        priors = "; ".join(f"{name} ~ {prior}" for name, prior in posterior.model.priors.items())
        sentences.append(f"The priors were {priors}.")
    if hierarchy.pooling.has_spread and hierarchy.integrator.samples_effects and not posterior.is_fixed:
        sentences.append("Group effects were sampled jointly with the other parameters.")
    elif hierarchy.pooling.has_spread:
        which = "The effects of the largest factor, at least," if words.deviations else "Group effects"
        sentences.append(f"{which} were integrated out, and recovered from their conditional distributions.")
    sentences.append(f"Computation: {posterior.method}.")
    return " ".join([*sentences, f"We report posterior medians with {words.percent} equal-tailed intervals."])


def _check_text(**given: Any) -> None:
    for name, text in given.items():
        if text is not None and not isinstance(text, str):
            raise ValueError(f"{name} must be text, not {text!r}.")


def write(
    posterior: "Posterior",
    path: writing.PathLike,
    prob: float,
    scale: Scale,
    title: str | None,
    outcome: str | None = None,
    unit: str | None = None,
) -> Path:
    _check_text(outcome=outcome, unit=unit)
    target, words = writing.check_writable(path), Wording(posterior.solution, prob, scale, outcome, unit)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hiermodels.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"formatted": formatted, "without_advice": without_advice}
    with Progress("Writing the report", patience=0):
        groups = [_groups(posterior, words, effect) for effect in words.group_effects]
        equations = words.hierarchy.equations() if posterior.is_fixed else posterior.model.equations()
        compared = effects.effects(words, MOST_COMPARISONS)
        sections = findings.arranged(
            words,
            findings.population(words),
            findings.coefficients(words, MOST_COEFFICIENTS, compared),
            [sentence for sentences, _ in groups for sentence in sentences],
        )
        page = environment.get_template("report.html").render(
            title=title or f"{words.outcome}, by {words.noun(words.layout.effect())}",
            brief=posterior.summary(prob, scale=scale),
            findings=sections,
            effects={findings.COVARIATES: compared} if compared else {},
            glossary=words.glossary,
            pictures=pictures.pictures(posterior, words),
            groups_heading=summary.GROUPS,
            data={"tables": [table for _, table in groups], "formula": FORMULA.pattern, "number": NUMBER.pattern},
            equations=[line.text for line in equations],
            notes=posterior.model.notes,
            interval=words.percent,
            methods=_methods(posterior, words),
            reproduce=posterior.versions
            | ({"seed": posterior.seed, **posterior.settings} if hasattr(posterior, "settings") else {}),
            **_checks(posterior, words),
        )
    with writing.replacing(target) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return target
