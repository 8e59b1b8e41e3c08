"""Numbers as text: as people type them in cells and options, and rounded for display."""

import math
import re
from decimal import Context, Decimal
from fractions import Fraction

from fomaxent.core.unicode_text import normalize_text

DECIMAL_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MAX_MAGNITUDE = 10**300
_NUMBER = re.compile(r"([-+]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?)\s*(%|/\s*[1-9]\d{0,400})?")


def as_decimal(number: Fraction, digits: int = 9) -> Decimal:
    """Round `number`, whatever its size, to `digits` significant digits."""
    context = Context(prec=digits, Emin=-(10**9), Emax=10**9)
    return context.divide(number.numerator, number.denominator).normalize(context)


def format_rounded(number: Fraction, digits: int = 9) -> str:
    rounded = as_decimal(number, digits)
    return f"{rounded:f}" if -6 <= rounded.adjusted() < 16 else f"{rounded:e}"


def format_float(value: float, digits: int = 9) -> str:
    """Round to `digits` significant digits, but never up to 1, which stands for certainty."""
    text = f"{value:.{digits}g}"
    return repr(float(value)) if text == "1" and value < 1 else text


def format_fraction(value: Fraction) -> str:
    """Return `value` as a decimal if a short one is exact, and otherwise as a ratio."""
    return repr(float(value)) if value.denominator > 1 and Fraction(repr(float(value))) == value else str(value)


def format_exp(logarithm: float) -> str:
    """Return exp(`logarithm`) in scientific notation, with no more digits than `logarithm` determines."""
    exponent, fraction = divmod(logarithm / math.log(10), 1)
    digits = min(9, 14 - len(str(abs(int(exponent)))))
    if digits < 1:
        return f"exp({logarithm:.12g})"
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent) + int(carry):+d}"


def parse_number(text: str) -> Fraction | None:
    """The exact value of `12`, `0.5`, `1e-3`, `40%` or `1/3`; None for any other text, or beyond 1e300."""
    match = _NUMBER.fullmatch(normalize_text(text).replace("−", "-"))
    if match is None:
        return None
    value = Fraction(match[1]) / (1 if match[2] is None else 100 if match[2] == "%" else int(match[2][1:]))
    return value if abs(value) <= _MAX_MAGNITUDE else None


def drop_infinite(number: float | None) -> float | None:
    """Return `number` as JSON can hold it."""
    return None if number is None or math.isinf(number) else number
