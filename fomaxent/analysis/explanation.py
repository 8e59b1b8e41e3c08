"""The result types of `explain`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from fomaxent.core.answer import Answer
from fomaxent.core.errors import Position
from fomaxent.core.number_text import drop_infinite
from fomaxent.core.result_table import Row, Tabular

_SHOWN_TERMS = 4
_SHOWN_CHARACTERS = 70

type Source = Position | None


@dataclass(frozen=True)
class InfluenceTerm:
    """One instance, or one side of an interval, of a statement that has several."""

    label: str
    weight: float
    sensitivity: float | None


@dataclass(frozen=True)
class Influence:
    """One statement's part in an answer."""

    line: int | None
    statement: str
    weight: float | None  # as a `weight` line would have it; infinite if certain; None for a fact, or with `terms`
    sensitivity: float | None  # the answer's derivative in the statement's number, or in all its numbers together
    terms: tuple[InfluenceTerm, ...] = ()  # by descending magnitude of sensitivity
    without: Answer | None = None  # after a refit with the statement left out
    note: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "line": self.line,
            "statement": self.statement,
            "weight": drop_infinite(self.weight),
            "sensitivity": self.sensitivity,
            "terms": [asdict(term) | {"weight": drop_infinite(term.weight)} for term in self.terms],
            "without": None if self.without is None else self.without.to_json(),
            "note": self.note,
        }


@dataclass(frozen=True)
class Explanation(Tabular):
    answer: Answer
    statements: tuple[Influence, ...]  # those that were refitted, by how far leaving each out moves the answer
    others: tuple[Influence, ...] = ()  # the rest of those that are linked to the query; they have no `without`

    def get_caption(self) -> str:
        return f"{self.answer.query} = {self.answer}" + (" (nonrobust)" if self.answer.status == "nonrobust" else "")

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        rows: list[Row] = []
        for influence in self.statements:
            text = influence.statement
            text = text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
            rows.append(
                (
                    influence.line,
                    text,
                    _round_for_display(influence.weight),
                    _round_for_display(influence.sensitivity),
                    influence.without,
                    influence.note,
                )
            )
            shown = influence.terms[:_SHOWN_TERMS]
            rows += [
                (None, f"  {t.label}", _round_for_display(t.weight), _round_for_display(t.sensitivity), None, None)
                for t in shown
            ]
            if len(influence.terms) > len(shown):
                rows.append((None, f"  and {len(influence.terms) - len(shown):,} more", None, None, None, None))
        return ("line", "statement", "weight", "sensitivity", "without it", "note"), rows

    def __str__(self) -> str:
        if not self.statements:
            return f"{self.get_caption()}\nNo statement bears on this answer: it comes from indifference alone."
        cut = f"\nThe list is cut: it omits {len(self.others):,} of the statements linked to the query (see --top)."
        return f"{self.get_caption()}\n{self.to_text()}{cut if self.others else ''}"

    def to_json(self) -> dict[str, Any]:
        return {
            "answer": self.answer.to_json(),
            "statements": [influence.to_json() for influence in self.statements],
            "others": [influence.to_json() for influence in self.others],
        }


def _round_for_display(number: float | None) -> float | None:
    """Derivatives are not held to the nine digits of answers."""
    return None if number is None else float(f"{number:.6g}")
