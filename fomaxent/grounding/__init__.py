"""The grounding that the ground engines share: a Boolean circuit over finite-valued variables.

`ground_problem` returns a `Grounding`; `fomaxent.grounding.cnf` turns it into clauses.
"""

from fomaxent.grounding.circuit import BooleanCircuit, Entry, GroundCount
from fomaxent.grounding.gates import (
    FALSE_LITERAL,
    TRUE_LITERAL,
    AndGate,
    Gate,
    IffGate,
    ThresholdGate,
    ValueGate,
    get_inputs,
)
from fomaxent.grounding.ground_circuit import Grounding
from fomaxent.grounding.grounding import estimate_grounding_seconds, ground_problem

__all__ = [
    "FALSE_LITERAL",
    "TRUE_LITERAL",
    "AndGate",
    "BooleanCircuit",
    "Entry",
    "Gate",
    "GroundCount",
    "Grounding",
    "IffGate",
    "ThresholdGate",
    "ValueGate",
    "estimate_grounding_seconds",
    "get_inputs",
    "ground_problem",
]
