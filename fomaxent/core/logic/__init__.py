"""The core logic of the finite engines: many-sorted first-order logic with linear integer constraints on counts.

Tables, sums, products, proportions and definitions are all lowered to it. Build formulas with the `make_*` smart
constructors, which fold constants, so that `TRUE` and `FALSE` never occur inside another formula.
"""

from fomaxent.core.logic.nodes import *  # noqa: F403
from fomaxent.core.logic.traversal import *  # noqa: F403
