"""Solver options and their parsers. The command line and the library share these defaults."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypedDict

from fomaxent.core.errors import InputError
from fomaxent.core.number_text import parse_number

AUTO = "auto"
SCALING = "scaling"
SOLVERS = ("auto", "cvxpy", "newton", SCALING)


type Size = int | Literal["infinite"]


class SolveOptions(TypedDict, total=False):
    """The keyword options of `solve`, `count`, `bounds`, `check` and `sweep`.

    Attributes:
        engine: "auto" (the default: the cheapest), "enumerate", "compile", "lifted", "sample" or "limit".
        solver: "auto" (the default: by size), or the name of the method that fits the beliefs.
        seed: The seed of sampling; 0 by default.
        timeout: The limit in seconds for the fit, and for each later call.
        precision: The half-width of a sampled answer's 95% interval at which sampling may stop; 0.01 by default.
        scheduler: The address of a Dask scheduler, to use in place of this machine's cores.
        memory: The gigabytes that a factor graph or a sample may take; 6 by default.
        repair: Whether to use the nearest consistent numbers if the base is inconsistent; False by default.
    """

    engine: str
    solver: str
    seed: int
    timeout: float | None
    precision: float
    scheduler: str | None
    repair: bool
    memory: float


@dataclass(frozen=True)
class Options:
    """`SolveOptions`, validated and with their defaults. The registry validates `engine`."""

    engine: str = AUTO
    solver: str = "auto"
    seed: int = 0
    timeout: float | None = None
    precision: float = 0.01
    scheduler: str | None = None
    repair: bool = False
    memory: float = 6.0

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"there is no solver {self.solver!r}", fix=f"choose one of {', '.join(SOLVERS)}")
        for name, number in (("timeout", self.timeout), ("precision", self.precision), ("memory", self.memory)):
            if number is not None and not 0 < number < math.inf:
                raise InputError(f"the {name} must be a positive number, not {number}")
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, as {self.seed} is")


def require_number(text: str, role: str = "a number") -> Fraction:
    """Parse `text`. `role` says what it should be, in the error."""
    if (number := parse_number(text.strip())) is None:
        raise InputError(f"{text[:40]!r} is not {role}", fix="write a number such as 0.25, 1/3 or 90%")
    return number


def parse_size(size: int | str) -> Size:
    """Parse a domain size such as 100, "1,000", "1e9" or "infinite"."""
    text = str(size).strip().lower()
    if text in ("infinite", "inf"):
        return "infinite"
    number = parse_number(text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", text) else text)
    if number is None or number < 1 or number.denominator > 1:
        raise InputError(f"{text[:40]!r} is not a size", fix="give a whole number from 1 up, or `infinite`")
    return int(number)


def parse_tolerance(tolerance: float | str | Fraction | None) -> Fraction | None:
    """A float is read as the decimal that it prints as, so 0.05 is exactly 1/20."""
    if tolerance is None:
        return None
    if (number := require_number(str(tolerance), "a tolerance")) < 0:
        raise InputError(f"{str(tolerance)[:40]!r} is not a tolerance", fix="give a number from 0 up, such as 0.01")
    return number
