"""The axes of a sweep, parsed from lists and ranges."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Final, Literal, NamedTuple

from fomaxent.core.errors import InputError
from fomaxent.core.options import Size, parse_size, parse_tolerance, require_number

MAX_POINTS = 10_000
VANISHING: Final = "vanishing"


class SweepSetting(NamedTuple):
    """The parameter values at one grid point. None leaves that parameter as the base has it."""

    size: Size | None = None
    tolerance: Fraction | Literal["vanishing"] | None = None
    number: Fraction | None = None


@dataclass(frozen=True)
class SweepGrid:
    """The axes of a sweep. `sizes` apply to `sort`, else to the infinite domains, else to all domains given by
    a size.
    """

    sizes: tuple[Size, ...] = ()
    sort: str | None = None
    tolerances: tuple[Fraction, ...] = ()
    number: str | None = None  # `7` for the one number on line 7, or `7:2` for its second
    values: tuple[Fraction, ...] = ()

    @staticmethod
    def parse_axes(
        sizes: Iterable[object],
        sort: str | None,
        tolerances: Iterable[object],
        number: object,
        values: Iterable[object],
    ) -> SweepGrid:
        """Each item is a number, a list such as `10,20,50`, or a range such as `1..20` or `0..1:0.05`."""
        grid = SweepGrid(
            tuple(map(parse_size, _expand_ranges(sizes))),
            sort,
            tuple(parse_tolerance(text) or Fraction(0) for text in _expand_ranges(tolerances)),
            None if number is None else str(number),
            tuple(map(require_number, _expand_ranges(values))),
        )
        if (grid.number is None) != (not grid.values):
            raise InputError("a number and its values go together", fix="give both, as in --number 7 --values 0..1:0.1")
        if not (grid.sizes or grid.tolerances or grid.values):
            raise InputError(
                "there is nothing to sweep over", fix="give --sizes, --tolerances, or --number and --values"
            )
        if grid.sort is not None and not grid.sizes:
            raise InputError(f"the sort {grid.sort} has no sizes to go through", fix="give --sizes")
        if len(grid.sizes or [0]) * len(grid.tolerances or [0]) * len(grid.values or [0]) > MAX_POINTS:
            raise _make_size_error()
        return grid


def _make_size_error() -> InputError:
    return InputError(f"a sweep has at most {MAX_POINTS:,} points", fix="take longer steps, as in 100..10000:100")


def _expand_ranges(items: object) -> Iterator[str]:
    items = items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    for text in (text for item in items for text in str(item).split(",") if text.strip()):
        if ".." not in text:
            yield text
            continue
        first, _, rest = text.partition("..")
        last, _, step = rest.partition(":")
        low, high, stride = require_number(first), require_number(last), require_number(step or "1")
        if stride <= 0 or high < low:
            raise InputError(f"the range {text[:40]} is empty", fix="write LOW..HIGH, or LOW..HIGH:STEP")
        if (high - low) / stride >= MAX_POINTS:
            raise _make_size_error()
        yield from (str(low + index * stride) for index in range((high - low) // stride + 1))
