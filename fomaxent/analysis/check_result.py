"""The result of `check`, as text and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from fomaxent.analysis.consistency import Reason
from fomaxent.analysis.infeasibility import InfeasibleComponent
from fomaxent.analysis.labels import label_lines, list_instance_details
from fomaxent.analysis.mixtures import Mixture
from fomaxent.analysis.redundancy import Redundancy
from fomaxent.core.errors import Position
from fomaxent.core.number_text import as_decimal, format_rounded
from fomaxent.core.problem import Constraint
from fomaxent.core.result_table import Row, Tabular, format_aligned, format_list
from fomaxent.language.printer import format_number

MAX_SHOWN_ROWS = 20  # rows of each table in the text; the JSON has them all


def _get_statement_text(position: Position) -> str:
    return position.text.strip()[:100]


def _format_lines(positions: Iterable[Position]) -> str:
    numbers = [position.line for position in positions]
    return f"line{'s' * (len(numbers) > 1)} {format_list(numbers, 12)}"


@dataclass(frozen=True)
class _ConstraintEntry:
    constraint: Constraint

    @property
    def line(self) -> int | None:
        return None if self.constraint.source is None else self.constraint.source.line

    def _locate_as_json(self) -> dict[str, Any]:
        c = self.constraint
        instance = None if c.instance is None else dict(c.instance)
        number = None if c.number is None else float(as_decimal(c.number, 17))
        return {"line": self.line, "instance": instance, "instances": c.instances, "side": c.side, "number": number}

    def _format_source(self) -> str:
        c, details = self.constraint, list_instance_details(self.constraint)
        return (_get_statement_text(c.source) if c.source else "") + (f"  ({', '.join(details)})" if details else "")


@dataclass(frozen=True)
class Bet(_ConstraintEntry):
    """The believer is paid `stake` times the belief's left side less its right, on each of the instances."""

    stake: Fraction

    def to_json(self) -> dict[str, Any]:
        return self._locate_as_json() | {"stake": float(self.stake)}

    def to_row(self) -> Row:
        return (
            f"line {self.line}",
            f"{'buy' if self.stake > 0 else 'sell'} {format_rounded(abs(self.stake))}",
            self._format_source(),
        )


@dataclass(frozen=True)
class NumberChange(_ConstraintEntry):
    """A new number for a belief, or for some alike instances of it."""

    number: Fraction

    @property
    def size(self) -> Fraction:
        return abs(self.number - (self.constraint.number or 0))

    def to_json(self) -> dict[str, Any]:
        return self._locate_as_json() | {
            "to": float(as_decimal(self.number, 17)),
            "exactly": format_number(self.number),
        }

    def to_row(self) -> Row:
        new = format_number(self.number)
        if len(new) > 80:
            digits = 4 + max(0, as_decimal(self.number).adjusted() - as_decimal(self.size).adjusted())
            new = f"about {format_rounded(self.number, digits)}"
        return (
            f"line {self.line}",
            f"{format_number(self.constraint.number or Fraction(0))} -> {new}",
            self._format_source(),
        )


@dataclass(frozen=True)
class Verdict(Tabular):
    """Whether a base is consistent. `reason`, `bets` and `mend` are about the whole base, which may have several
    conflicts; `conflict` is one of them."""

    consistent: bool
    reason: Reason | None = None
    message: str = ""  # what is wrong with the conflict's lines
    conflict: tuple[Position, ...] = ()
    is_minimal: bool = True  # False where time ran out, or a subset was beyond the engines
    bets: tuple[Bet, ...] = ()
    sure_loss: Fraction | None = None
    mend: tuple[NumberChange, ...] | None = None  # None where no change to the numbers is feasible
    suggestions: tuple[str, ...] = ()
    redundant: tuple[Redundancy, ...] = ()
    unexamined_reasons: tuple[tuple[Position, str], ...] = ()  # the lines not examined for redundancy, and why
    notes: tuple[str, ...] = ()
    warnings: tuple[Mixture, ...] = ()

    def __bool__(self) -> bool:
        return self.consistent

    @property
    def unexamined(self) -> tuple[Position, ...]:
        return tuple(position for position, _ in self.unexamined_reasons)

    def add_unexamined(self, positions: Iterable[Position], reason: str) -> Verdict:
        reasons = dict.fromkeys(positions, reason) | dict(self.unexamined_reasons)
        return replace(self, unexamined_reasons=tuple(sorted(reasons.items())))

    def add_dutch_book(self, infeasibles: Sequence[InfeasibleComponent]) -> Verdict:
        pairs = ((x.problem.constraints[i], stake) for x in infeasibles for i, stake in x.certificate.stakes.items())
        bets = (Bet(c, (-stake if c.side == "lower" else stake) / c.instances) for c, stake in pairs)  # `>=` is negated
        loss = sum((x.certificate.loss for x in infeasibles), Fraction(0))
        return replace(self, bets=tuple(sorted(bets, key=lambda bet: bet.line or 0)), sure_loss=loss)

    def to_json(self) -> dict[str, Any]:
        reply: dict[str, Any] = {"consistent": self.consistent}
        if self.consistent:
            reply["redundant"] = [x.at.line for x in self.redundant]
            reply["follows_from"] = {
                str(x.at.line): [position.line for position in x.follows_from] for x in self.redundant
            }
            reply["unexamined"] = [position.line for position in self.unexamined]
            return reply | {"notes": list(self.notes), "warnings": [x.to_json() for x in self.warnings]}
        reply["reason"] = self.reason
        reply["conflict"] = [position.line for position in self.conflict]
        reply["statements"] = [
            {"file": position.file, "line": position.line, "text": position.text.strip()} for position in self.conflict
        ]
        reply |= {"minimal": self.is_minimal, "message": self.message}
        if self.sure_loss is not None:
            reply["bets"] = [bet.to_json() for bet in self.bets]
            reply["sure_loss"] = float(as_decimal(self.sure_loss, 17))
        reply["mend"] = None if self.mend is None else [change.to_json() for change in self.mend]
        return reply | {"suggestions": list(self.suggestions), "notes": list(self.notes)}

    def get_caption(self) -> str:
        if not self.consistent:
            return f"Inconsistent: {self.message}."
        if self.redundant:
            return "Consistent. These lines follow from the others, and can all be deleted:"
        return "Consistent." + ("" if self.unexamined else " No line is redundant.")

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        if not self.consistent:
            labels = label_lines(self.conflict, "line ")
            return ("line", "statement"), [(labels[x], _get_statement_text(x)) for x in self.conflict]
        return ("line", "statement", "follows from"), [
            (
                f"line {x.at.line}",
                _get_statement_text(x.at),
                f"({_format_lines(x.follows_from)})" if x.follows_from else "",
            )
            for x in self.redundant
        ]

    def __str__(self) -> str:
        blocks = [_format_block(self.get_caption(), self.tabulate()[1])]
        if not self.is_minimal:
            blocks.append("Some of these lines may not be needed: not every smaller set could be tried.")
        if self.sure_loss is not None:
            heading = (
                "A bet costs the belief's number, pays its left side (for P(f), 1 if f is true), and is called off if "
                "its condition\nfails. Whoever holds the beliefs accepts these bets, and loses at least "
                f"{format_rounded(self.sure_loss)} whatever happens:"
            )
            bets = self.bets if len(self.bets) <= MAX_SHOWN_ROWS else sorted(self.bets, key=lambda bet: -abs(bet.stake))
            blocks.append(_format_block(heading, [bet.to_row() for bet in bets]))
        if self.mend:
            largest = format_rounded(max(change.size for change in self.mend), 3)
            heading = f"The least change that mends the base moves no number by more than {largest}:"
            blocks.append(_format_block(heading, [change.to_row() for change in self.mend]))
        for reason in dict.fromkeys(reason for _, reason in self.unexamined_reasons):
            lines = _format_lines(position for position, other in self.unexamined_reasons if other == reason)
            blocks.append(f"Not examined for redundancy ({reason}): {lines}.")
        blocks += [f"warning: {warning}" for warning in self.warnings]
        blocks += [f"note: {note}" for note in self.notes] + [f"fix: {fix}" for fix in self.suggestions]
        return "\n\n".join(blocks)


def _format_block(heading: str, rows: Sequence[Row]) -> str:
    lines = format_aligned((), rows[:MAX_SHOWN_ROWS]).splitlines()
    lines += [f"and {len(rows) - MAX_SHOWN_ROWS:,} more, which --json lists"] * (len(rows) > MAX_SHOWN_ROWS)
    return "\n  ".join([heading, *lines])
