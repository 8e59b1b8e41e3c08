"""A set of conflicting lines, with its message and the fixes that it suggests."""

import re
from dataclasses import dataclass

from fomaxent.analysis.consistency import Reason
from fomaxent.analysis.labels import label_lines
from fomaxent.analysis.subproblems import group_by_line
from fomaxent.analysis.totals import WrongTotal
from fomaxent.core.errors import InconsistentError, Position
from fomaxent.core.logic import Apply, Atom, ForAll, Individual, get_symbols, walk_tree
from fomaxent.core.problem import Constraint, Fact, Vocabulary

REPAIR_FIX = "--repair uses the nearest consistent numbers, and `fomaxent check --repair -o FILE` writes them"

_MESSAGES = {
    "facts": "no world meets these facts",
    "dutch-book": "no distribution meets these statements",
    "impossible-condition": "these statements force a condition to be impossible, but a belief on it presupposes that "
    "it is possible",
}


@dataclass(frozen=True)
class Conflict:
    """Whole lines that are inconsistent by themselves."""

    vocabulary: Vocabulary
    facts: tuple[Fact, ...]
    constraints: tuple[Constraint, ...]
    reason: Reason
    is_minimal: bool = False
    wrong_total: WrongTotal | None = None

    @property
    def positions(self) -> list[Position]:
        return sorted({*group_by_line(self.facts), *group_by_line(self.constraints)})

    @property
    def message(self) -> str:
        if self.wrong_total:
            return self.wrong_total.message
        if self.is_self_contradictory:
            return "these beliefs have the same condition, and contradict each other when it holds"
        return _MESSAGES[self.reason]

    @property
    def is_self_contradictory(self) -> bool:
        """Whether several beliefs conflict under one shared condition, so that the numbers are at fault."""
        conditions = {constraint.condition for constraint in self.constraints}
        is_among_beliefs = len(group_by_line(self.constraints)) > 1 or not self.facts
        return self.reason == "impossible-condition" and len(conditions) == 1 and is_among_beliefs

    def suggest_fixes(self, reason: Reason) -> list[str]:
        """`reason` is that of the whole base, whose other lines may need the condition to be possible."""
        found = [self.wrong_total.fix] if self.wrong_total else []
        for fact in self.facts:
            if (position := fact.source) and is_closure(fact):
                found.append(
                    f"`closed` at line {position.line} makes every atom of {get_symbols(fact.formula)[0]} false unless "
                    "a ground fact states it: state the missing atom, or leave the predicate open"
                )
        particular = {fact.source for fact in self.facts if _is_ground_evidence(fact)}
        if (evidence := [position for position in self.positions if position in particular][:5]) and self.constraints:
            lines = " or ".join(map(label_lines(self.positions).__getitem__, evidence))
            found.append(
                f"the beliefs must hold together with the facts: if line {lines} is evidence, learned after the "
                "beliefs, state it with `observe` instead"
            )
        exact_share = re.compile(r"\bprop\[.*\)\s*=(?!>)")
        if any(fact.source and exact_share.search(fact.source.text) for fact in self.facts):
            found.append("`prop ... =` needs a count with exactly that share: allow `~= v +- t`, or write `P(...)`")
        if reason == "impossible-condition" and not self.wrong_total and not self.is_self_contradictory:
            found.append(
                "only if the condition b should get probability 0, write P(a | b) = p as P(a and b) = p * P(b)"
            )
        return found

    def build_error(self, reason: Reason) -> InconsistentError:
        repair = "`fomaxent check` shows how to mend the numbers, and --repair uses the nearest consistent ones"
        fixes = [*self.suggest_fixes(reason), *([repair] if self.constraints else [])]
        return InconsistentError(self.message, self.positions, "; ".join(fixes) or "change or remove one of them")


def is_closure(fact: Fact) -> bool:
    """Whether the fact is what a `closed` line says."""
    keyword = fact.source is not None and re.match(r"\s*closed\s+[^\s(]", fact.source.text)
    return bool(keyword) and isinstance(fact.formula, ForAll) and "closed" not in get_symbols(fact.formula)


def _is_ground_evidence(fact: Fact) -> bool:
    """Whether the fact is about individuals or propositions."""
    return not is_closure(fact) and any(
        isinstance(node, Individual) or (isinstance(node, Atom | Apply) and not node.arguments)
        for node in walk_tree(fact.formula)
    )
