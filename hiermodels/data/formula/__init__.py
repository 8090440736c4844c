"""From a table and an lme4 formula to the numbers of a multilevel model."""

from hiermodels.data.formula.design import FormulaDesign
from hiermodels.data.formula.reading import read
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.syntax import quote
from hiermodels.data.formula.terms import columns_used

__all__ = ["FormulaDesign", "Rows", "columns_used", "quote", "read"]
