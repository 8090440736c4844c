"""Which plots a report has, with their captions."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.figure import Figure

from hiermodels import plots
from hiermodels.data.layout import Effect
from hiermodels.plots import adjusted_means, canvas, own_estimates
from hiermodels.questions import meta, standing
from hiermodels.questions import scale as scales
from hiermodels.questions.wording import Wording

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

PLOT_ROWS = 30
MOST_COVARIATES = 4
MOST_STUDIES = 100
USUAL = canvas.SIZE[1]


class Drawing(NamedTuple):
    """With no ``height``, the plot sizes its own figure, and is as wide as the page."""

    caption: str
    draw: Callable[..., Any]
    height: float | None = USUAL
    effect: Effect | None = None


class Picture(NamedTuple):
    caption: str
    image: str
    is_wide: bool


def _few_levels(words: Wording) -> list[str]:
    covariates = words.layout.covariates.items()
    return [name for name, levels in covariates if levels and len(levels) <= adjusted_means.MOST_LEVELS][
        :MOST_COVARIATES
    ]


def _of_rows(posterior: "Posterior", words: Wording) -> Iterator[Drawing]:
    layout, name = words.layout, words.mean_name
    numbers = adjusted_means.numeric_covariates(layout) if words.deviations else []
    numeric = [x for x in numbers if layout.is_continuous(x)]
    # A treatment is often coded as 0 and 1.
    splits: list[str | None] = [*_few_levels(words), *(x for x in numbers if x not in numeric)]
    splits = splits[:MOST_COVARIATES]
    if words.deviations and (layout.is_time or layout.censored is not None):
        for by in splits or [None]:
            caption = f"The probability that {words.outcome} is beyond each value{f', for each {by}' * bool(by)}."
            yield Drawing(caption, partial(plots.survival, posterior, by, words.prob))
    elif layout.categories is not None and len(layout.categories) <= adjusted_means.MOST_CATEGORIES:
        for by in splits or [None]:
            caption = f"The probability of each {words.outcome}{f', for each {by}' * bool(by)}."
            yield Drawing(caption, partial(plots.means, posterior, layout.outcome_name, by, words.prob))
    if words.deviations:
        curves = partial(plots.curves, posterior, prob=words.prob, scale=words.scale)
        for along in numeric[:MOST_COVARIATES]:
            yield Drawing(
                f"The fitted {name} against {along}{', over the data' * (layout.censored is None)}.",
                partial(curves, along=along),
            )
        for by in _few_levels(words) if numeric else ():
            yield Drawing(f"The typical {name} for each {by}.", partial(curves, along=numeric[0], by=by))
        caption = "What the model leaves unexplained. If its shape is right, the bins' means show no pattern."
        yield Drawing(caption, partial(plots.residuals, posterior))
    elif len(layout.effects) > 1:
        growth = partial(plots.growth, posterior, prob=words.prob)
        yield Drawing(f"Fitted lines of {words.outcome} for some groups, with their data.", growth)
        for by in _few_levels(words):
            yield Drawing(f"The average line of {words.outcome} for each {by}.", partial(growth, covariate=by))


def _of_effect(posterior: "Posterior", words: Wording, effect: Effect, has_forest: bool) -> Iterator[Drawing]:
    solution, pooling, noun = words.solution, words.hierarchy.pooling, words.noun(effect)
    is_deviation, prob, name = effect.name in words.deviations, words.prob, words.name(effect)
    scale = words.step_scale if is_deviation else words.scale
    tall = canvas.height_for(min(len(words.layout.labels(effect)), PLOT_ROWS) + 3)

    def drawing(caption: str, plot: Callable[..., Any], height: float = USUAL, **options: Any) -> Drawing:
        return Drawing(caption, partial(plot, posterior, parameter=effect.name, **options), height, effect)

    if is_deviation:
        caption = f"Each {noun} in order: the {standing.standing(words, effect).name}."
        yield drawing(caption, plots.effects, prob=prob, scale=words.scale)
    else:
        if not has_forest:
            caption = f"The {name} for each {noun}, beside what was observed."
            yield drawing(caption, plots.forest, tall, prob=prob, scale=scale, most=PLOT_ROWS)
        if not has_forest and (pooling.has_spread or not pooling.has_centre):
            caption = f"Ranks in the {name}. A wide interval means that the order is uncertain."
            yield drawing(caption, plots.ranks, tall, prob=prob, most=PLOT_ROWS)
    if pooling.has_centre and own_estimates.exists(solution, effect):
        if not is_deviation:
            caption = f"Each {noun}'s estimate is pulled towards the centre, and more so if it has few data."
            yield drawing(caption, plots.shrinkage, prob=prob, scale=scale)
        caption = (
            f"What was observed for each {noun}, against the range expected at its size. An outlier is judged by the "
            "others alone, so it can lie inside limits that it has itself widened."
        )
        yield drawing(caption, plots.funnel, scale=scale)
    for covariate, levels in [] if is_deviation else list(words.layout.covariates.items())[:MOST_COVARIATES]:
        height = max(USUAL, canvas.height_for(len(levels or ())))
        caption = f"How the typical {name} moves with {covariate}."
        yield drawing(caption, plots.covariate, height, name=covariate, prob=prob, scale=scale)
    if pooling.has_spread and not posterior.is_fixed and not is_deviation:
        yield drawing(f"How much one {noun} truly differs from another. Zero means not at all.", plots.tau_density)


def _drawings(posterior: "Posterior", words: Wording) -> Iterator[Drawing]:
    layout = words.layout
    has_forest = meta.is_meta_analysis(words.solution) and len(layout.fitted.outcome) <= MOST_STUDIES
    if has_forest:
        caption = "Each study's own estimate and its shrunken one, with the pooled effect and the prediction interval."
        label = words.mean_axis if words.deviations else words.axis(layout.effect())
        yield Drawing(caption, partial(plots.meta_forest, posterior, words.prob, scale=words.scale, label=label), None)
    yield from _of_rows(posterior, words)
    for effect in words.group_effects:
        yield from _of_effect(posterior, words, effect, has_forest)


def _picture(drawing: Drawing, words: Wording) -> Picture:
    if drawing.height is None:
        from matplotlib import pyplot

        ax = drawing.draw()
        pyplot.close(ax.figure)
    else:
        ax = drawing.draw(ax=Figure(figsize=(canvas.SIZE[0], drawing.height), layout="constrained").subplots())
    if drawing.height and (words.given_outcome or words.given_unit):
        canvas.rename(ax, _renamed(words, drawing.effect))
    image = io.BytesIO()
    with warnings.catch_warnings():
        # The tables show every label in full, whichever characters the plots' font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        ax.figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    return Picture(drawing.caption, base64.b64encode(image.getvalue()).decode(), drawing.height is None)


def _renamed(words: Wording, effect: Effect | None) -> dict[str, str]:
    """The user's words for each of ours that an axis may have, the fullest first."""
    shown, plain = Wording(words.solution, scale=words.scale), Wording(words.solution)
    unscaled = words if words.scale is None else Wording(words.solution, outcome=words.given_outcome)
    if effect is None:
        return {shown.mean_axis: words.mean_axis}
    names = {shown.axis(effect): words.axis(effect)}
    # Ranks and spreads are drawn on the fitted scale, where the unit does not apply, nor the name of a ratio.
    if not scales.is_curved(words.scale):
        names.setdefault(plain.axis(effect), unscaled.axis(effect))
    if standing.is_standardised(words, effect):
        names = {standing.standing(shown, effect).name: standing.standing(words, effect).name} | names
    return names


def pictures(posterior: "Posterior", words: Wording) -> list[Picture]:
    # Plots of one height go side by side.
    drawings = sorted(_drawings(posterior, words), key=lambda drawing: (bool(drawing.height), drawing.height == USUAL))
    return [_picture(drawing, words) for drawing in drawings]
