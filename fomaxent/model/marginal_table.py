"""The table of marginals: its rows, and their text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fomaxent.core.answer import MAX_FLOAT_LOG
from fomaxent.core.problem import Symbol
from fomaxent.core.result_table import Row, Tabular
from fomaxent.language.printer import format_application, format_call, format_name
from fomaxent.language.signature import Signature


class Marginal(NamedTuple):
    """The probability of one value of one variable. A refused symbol has one row, with no value."""

    variable: str
    value: str | None
    probability: float | None
    status: str = "ok"  # or "refused", "unconverged", "undefined" or "nonrobust"
    exact: bool = True
    interval: tuple[float, float] | None = None
    note: str | None = None
    log_probability: float | None = None
    symbol: str = ""  # with `arguments`, the parts of `variable`
    arguments: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        items = zip(self._fields[:8], self, strict=False)
        return {key: value for key, value in items if value is not None or key in self._fields[:6]}


def make_marginal(
    symbol: Symbol,
    labels: Sequence[str],
    probability: float | None,
    log_probability: float | None = None,
    interval: tuple[float, float] | None = None,
    status: str = "ok",
    note: str | None = None,
) -> Marginal:
    """`labels` are the arguments and then a function's value. With none of those, the row is the whole symbol's."""
    arguments = tuple(labels[: len(symbol.arguments)])
    is_whole_symbol = not labels and (symbol.arguments or symbol.result)
    is_tiny = log_probability is not None and -math.inf < log_probability < -MAX_FLOAT_LOG
    return Marginal(
        format_call(symbol.name, arguments),
        None if is_whole_symbol else labels[-1] if symbol.result else "true",
        probability,
        status,
        interval is None if status == "ok" else status in ("undefined", "nonrobust"),  # exact
        interval,
        note,
        log_probability if is_tiny else None,
        symbol.name,
        arguments,
    )


@dataclass(frozen=True)
class Marginals(Tabular):
    """A table of marginals. `marginals["HR"]` maps each value of that variable to its probability."""

    engine: str
    rows: Sequence[Marginal]

    @cached_property
    def _distributions(self) -> Mapping[str, dict[str | None, float | None]]:
        distributions: dict[str, dict[str | None, float | None]] = {}
        for row in self.rows:
            distributions.setdefault(row.variable, {})[row.value] = row.probability
        return distributions

    def __getitem__(self, variable: str) -> dict[str | None, float | None]:
        return self._distributions[variable]

    def __iter__(self) -> Iterator[str]:
        return iter(self._distributions)

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        """The optional columns are those that some row has."""
        header = ("variable", "value", "probability", "status", "low", "high", "note", "log probability")
        rows = [(*row[:4], *(row.interval or (None, None)), row.note, row.log_probability) for row in self.rows]
        kept = [index for index in range(len(header)) if index < 4 or any(row[index] is not None for row in rows)]
        return [header[index] for index in kept], [[row[index] for index in kept] for row in rows]

    def get_caption(self) -> str:
        return f"engine {self.engine}"

    def to_json(self) -> dict[str, Any]:
        return {"engine": self.engine, "marginals": [row.to_json() for row in self.rows]}

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<Marginals of {len(self._distributions)} variables: {self.get_caption()}>"


def format_event(signature: Signature, row: Marginal) -> str | None:
    """Return the formula that `row` gives the probability of, with its names quoted where they need it."""
    if row.value is None:
        return None
    symbol, texts = signature.symbols[row.symbol], []
    for name, sort in zip((*row.arguments, row.value), (*symbol.arguments, symbol.result), strict=True):
        if sort is not None:
            if name not in signature.sorts[sort].indices:
                return None
            texts.append(format_name(name) if signature.sorts[sort].values is None else name)
    term = format_application(symbol.name, texts[: len(symbol.arguments)])
    return f"{term} = {texts[-1]}" if symbol.result else term
