"""Lowering of a checked base to the core logic of the finite engines, and conversion back to syntax."""

from fomaxent.lowering.queries import lower_formula, lower_query
from fomaxent.lowering.statements import lower_base
from fomaxent.lowering.symmetry import SymmetryClass
from fomaxent.lowering.symmetry_detection import find_symmetry_classes
from fomaxent.lowering.syntax_conversion import to_syntax

__all__ = ["SymmetryClass", "find_symmetry_classes", "lower_base", "lower_formula", "lower_query", "to_syntax"]
