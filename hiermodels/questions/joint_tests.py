"""Whether a term could have no effect, with each main effect averaged over the terms that it interacts with."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg, special

from hiermodels.data.layout import Term
from hiermodels.data.scope import Scope, ScopeOptions
from hiermodels.errors import DataError, check_choice, listing
from hiermodels.questions import drawing, meaning
from hiermodels.questions.averages import average
from hiermodels.questions.means import scope_of
from hiermodels.questions.solution import Solution


def _test(draws: np.ndarray) -> tuple[int, float, float]:
    """The degrees of freedom, the squared Mahalanobis distance of zero from the mean, and its tail probability."""
    if not draws.shape[1]:
        return 0, np.nan, np.nan
    # In units of their own sds, so that the covariance is well scaled whatever the covariates' units.
    draws = draws / draws.std(axis=0)
    mean, precision = draws.mean(axis=0), np.linalg.inv(np.atleast_2d(np.cov(draws.T)))
    distance = mean @ precision @ mean
    beyond = np.mean((((draws - mean) @ precision) * (draws - mean)).sum(axis=1) >= distance)
    return len(mean), distance, max(beyond, special.chdtrc(len(mean), distance))


def _tests(solution: Solution, scope: Scope, term: Term) -> list[tuple[int, float, float]]:
    """One for each cell, of the combinations of the term's steps that the design can estimate."""
    changes = average(solution, scope, term, on_link=True)
    steps = np.arange(len(changes)).reshape(len(scope), -1).T
    lacking = changes.weights @ solution.layout.inestimable(changes.rows)
    draws = (block[:, :, i] for block in drawing.in_blocks(solution, changes, steps) for i in range(block.shape[2]))
    return [
        _test(own @ linalg.null_space(lacking[cell].T, 1e-7) if lacking[cell].any() else own)
        for own, cell in zip(draws, steps.T, strict=True)
    ]


def _further_test(solution: Solution, names: list[str]) -> tuple[int, float, float]:
    """Of some coefficients of a further predictor, as they stand."""
    return _test(np.column_stack([solution.drawn()[name] for name in names]))


def joint_test(solution: Solution, name: str | None, options: ScopeOptions) -> pd.DataFrame:
    solution.require_uncertainty("A joint test")
    terms, further = solution.layout.terms(), solution.layout.further_terms()
    if not (terms or further):
        raise ValueError("This model has no covariates to test. Give the builder covariates=[...].")
    if name is not None:
        check_choice("term", name, [*terms, *further])
        options = replace(options, varied=terms[name].predictors) if name in terms else options
        terms, further = (
            {k: own for k, own in terms.items() if k == name},
            {k: own for k, own in further.items() if k == name},
        )
    scope = scope_of(solution, options, "A joint test")
    if scope.outcome is not None:
        raise ValueError("A joint test is not about any one value of the outcome. Leave that out of by= and at=.")
    free = {key: term for key, term in terms.items() if not scope.shown.keys() & set(term.predictors)}
    if not (free or further):
        raise DataError(f"A test varies the columns of {listing(list(terms))}, so leave them out of by= and at=.")
    found = [_tests(solution, scope, term) for term in free.values()]
    found += [[_further_test(solution, names)] * len(scope) for names in further.values()]
    results = np.array(found).swapaxes(0, 1).reshape(-1, 3)
    columns = {"df": results[:, 0].astype(np.int64), "chi2": results[:, 1], "p_value": results[:, 2]}
    on_link = "" if solution.layout.link.is_identity else f" on the {solution.layout.link.name} scale"
    text = meaning.of(solution, scope, f"whether each term could have no effect{on_link}", has_groups=False)
    text += " A term of a further predictor is tested where any that it interacts with is zero." * any(
        ":" in k.partition(":")[2] for k in further
    )
    return meaning.answer(columns, meaning.repeated(scope, "term", [*free, *further], np.arange(len(scope))), text)
