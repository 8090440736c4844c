"""What a multilevel model keeps of the user's table: the columns that it uses, checked but not transformed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hiermodels.data import dates
from hiermodels.data.formula import editing, outcomes, trials
from hiermodels.data.formula.functions import Variable, evaluate
from hiermodels.data.formula.terms import columns_used, expand
from hiermodels.data.predictors import Labelled
from hiermodels.data.relations import NEIGHBOURS, Relation
from hiermodels.errors import DataError

_KEYWORDS = {"risk": "expected", "precision": "weights"}


@dataclass(frozen=True, eq=False)
class Rows:
    """Columns by name. One that is used both as a number and as a label is in both mappings.

    Attributes:
        formula: As the user wrote it.
        numbers: Dates are in days since 1970. Each group_mean() is a column here.
        labelled: Categories and grouping columns, with their labels sorted.
        roles: The column of each role but the outcome, such as "trials". Beside "failures" or "weights", or under
            cbind(), the trials were worked out.
        categorical: The columns that are categories where the formula names them bare.
        reference: The reference level, as text, of each category for which one was chosen.
        dated: The numbers that were given as dates.
        notes: What was dropped or doubted in reading.
        categories: If the outcome was an ordered category: its levels, for which it holds 1, 2, 3 and so on.
        relations: By grouping column, the map or the matrix that relates its levels.
    """

    formula: str
    numbers: dict[str, np.ndarray]
    labelled: dict[str, Labelled]
    roles: dict[str, str]
    categorical: tuple[str, ...]
    reference: dict[str, str]
    dated: tuple[str, ...]
    notes: tuple[str, ...]
    categories: tuple[str, ...] = ()
    relations: dict[str, Relation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for array in (*self.numbers.values(), *(column.codes for column in self.labelled.values())):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __len__(self) -> int:
        return len(next(iter(self.numbers.values())))

    @property
    def outcome(self) -> np.ndarray:
        """After any function that the formula applies to it. A proportion is turned into its successes."""
        outcome = evaluate(expand(self.formula).outcome.argument, self.numbers, {})
        return np.round(outcome * self.numbers[self.roles["weights"]]) if "weights" in self.roles else outcome

    @property
    def has_known_errors(self) -> bool:
        return bool(self.roles.keys() & {"se", "variance"})

    @property
    def censored(self) -> np.ndarray | None:
        """1 where the truth lies above the outcome, −1 where below, and otherwise 0. None without censoring."""
        event = expand(self.formula).event
        return self.role("censored") if event is None else 1 - evaluate(event.argument, self.numbers, {})

    @property
    def outcome_name(self) -> str:
        formula = expand(self.formula)
        return trials.successes_column(formula, self.roles) or formula.outcome.name

    @property
    def arguments(self) -> dict[str, str]:
        """The columns under the keywords by which the user named them."""
        is_derived = expand(self.formula).failures or self.roles.keys() & {"failures", "weights"}
        given = {role: name for role, name in self.roles.items() if not (is_derived and role == "trials")}
        return {_KEYWORDS.get(role, role): name for role, name in given.items()}

    @property
    def keywords(self) -> dict[str, Any]:
        """The ``arguments``, and an ellipsis for any map or matrix, for a call to offer."""
        return self.arguments | {own.kind: ... for own in self.relations.values()}

    def role(self, role: str) -> np.ndarray | None:
        """The values of a role such as "trials", or None if it was not given."""
        return self.numbers[self.roles[role]] if role in self.roles else None

    def is_category(self, variable: Variable) -> bool:
        return variable.function == "category" or (variable.function == "column" and variable.name in self.categorical)

    def take(self, rows: Any) -> Self:
        """The rows at these positions, or where this mask is true."""
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        return replace(self, numbers=numbers, labelled={name: own.take(rows) for name, own in self.labelled.items()})

    def to_frame(self) -> pd.DataFrame:
        """A table that reads back as the same rows."""
        columns = {name: own.labels[own.codes] for name, own in self.labelled.items()}
        columns |= {name: pd.Categorical.from_codes(*self.labelled[name]) for name in self._categories()}
        columns |= {name: dates.as_dates(x) if name in self.dated else x for name, x in self.numbers.items()}
        if name := self.roles.get("censored"):
            columns[name] = outcomes.censoring_words(self.numbers[name])
        if self.categories:
            columns[self.outcome_name] = outcomes.as_categories(self.outcome, self.categories)
        return pd.DataFrame({name: columns[name] for name in (*columns_used(self.formula), *self.arguments.values())})

    def _categories(self) -> list[str]:
        return [own.name for own in expand(self.formula).variables_read if self.is_category(own)]

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A description that JSON can hold, and flat arrays under keys that hold none of the user's text."""
        arrays = {f"numbers_{i}": values for i, values in enumerate(self.numbers.values())}
        for i, (codes, labels) in enumerate(self.labelled.values()):
            arrays[f"codes_{i}"] = codes
            arrays[f"labels_{i}"] = _stored_labels(labels)
        for i, own in enumerate(self.relations.values()):
            arrays[f"related_labels_{i}"], arrays[f"related_{i}"] = _stored_labels(own.labels), own.values.ravel()
        lists = {name: list(getattr(self, name)) for name in ("numbers", "labelled", "categorical", "dated", "notes")}
        lists |= {"categories": list(self.categories)} if self.categories else {}
        described = {
            "formula": self.formula,
            "grammar": 2,
            "roles": dict(self.roles),
            "reference": dict(self.reference),
        }
        related = {"relations": {name: own.kind for name, own in self.relations.items()}} if self.relations else {}
        return described | lists | related, arrays

    @classmethod
    def from_stored(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of ``to_stored``."""
        numbers = {name: np.array(arrays[f"numbers_{i}"], float) for i, name in enumerate(description["numbers"])}
        labelled = {}
        for i, name in enumerate(description["labelled"]):
            codes, labels = np.array(arrays[f"codes_{i}"], np.int64), np.asarray(arrays[f"labels_{i}"])
            if np.any((codes < 0) | (codes >= len(labels))):
                raise DataError(f"The saved column {name!r} is damaged: it points to labels that are not there.")
            labelled[name] = Labelled(codes, _restored_labels(labels))
        if len({len(x) for x in numbers.values()} | {len(own.codes) for own in labelled.values()}) != 1:
            raise DataError("The saved columns are damaged: their lengths differ.")
        formula, relations = description["formula"], {}
        for i, (name, kind) in enumerate(description.get("relations", {}).items()):
            known = _restored_labels(np.asarray(arrays[f"related_labels_{i}"]))
            values = np.reshape(arrays[f"related_{i}"], (-1, 2 if kind == NEIGHBOURS else len(known)))
            relations[name] = Relation(kind, known, values)
        return cls(
            formula=formula if "grammar" in description else editing.from_first_grammar(formula),
            numbers=numbers,
            labelled=labelled,
            roles=dict(description["roles"]),
            categorical=tuple(description["categorical"]),
            reference=dict(description["reference"]),
            dated=tuple(description["dated"]),
            notes=tuple(description["notes"]),
            categories=tuple(description.get("categories", ())),
            relations=relations,
        )


def _stored_labels(labels: pd.Index) -> np.ndarray:
    return labels.to_numpy("int64" if labels.dtype.kind == "i" else object)


def _restored_labels(labels: np.ndarray) -> pd.Index:
    return pd.Index(labels, dtype="int64" if labels.dtype.kind == "i" else str)
