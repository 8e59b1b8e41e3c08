"""Function elimination: `f(x) = y` becomes the graph atom `f(x, y)`, which is true for exactly one y."""

from collections.abc import Collection
from itertools import count as counter

from fomaxent.core import logic
from fomaxent.core.logic import (
    Apply,
    Atom,
    Between,
    Count,
    Equal,
    Exists,
    ForAll,
    Formula,
    Member,
    Variable,
    iter_conjuncts,
)
from fomaxent.core.problem import Vocabulary


def _list_applications(formula: Formula) -> list[Apply]:
    return list(dict.fromkeys(node for node in logic.walk_tree(formula) if isinstance(node, Apply)))


def _is_simple(term: Apply) -> bool:
    return not any(isinstance(argument, Apply) for argument in term.arguments)


def _to_graph_atom(formula: Formula) -> Atom | None:
    """Return the graph atom for an equation between a function application and a variable or individual, else None."""
    if isinstance(formula, Equal):
        for one, other in ((formula.left, formula.right), (formula.right, formula.left)):
            if isinstance(one, Apply) and _is_simple(one) and not isinstance(other, Apply):
                return Atom(one.symbol, (*one.arguments, other))
    return None


def split_graph_atom(body: Formula, value: Variable, functions: Collection[str]) -> tuple[Atom, Formula] | None:
    """Split a `body` of the form `f(...) = value and rest` into the graph atom and the rest, else return None."""
    parts = body.parts if isinstance(body, logic.And) else ()
    for part in parts:
        if (
            isinstance(part, Atom)
            and part.symbol in functions
            and part.arguments[-1] == value not in part.arguments[:-1]
        ):
            return part, logic.make_and(other for other in parts if other != part)
    return None


def restore_functions(formula: Formula, vocabulary: Vocabulary) -> Formula:
    """Return `formula` with its graph atoms turned back into equations."""
    if isinstance(formula, Atom) and vocabulary.symbols[formula.symbol].result is not None:
        return Equal(Apply(formula.symbol, formula.arguments[:-1]), formula.arguments[-1])
    return logic.map_subformulas(formula, lambda part: restore_functions(part, vocabulary))


class FunctionEliminator:
    """A rewriter that replaces functions and unknown constants by their graph relations."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._numbers = counter()

    def _make_fresh_variable(self, sort: str | None) -> Variable:
        assert sort is not None
        return Variable(f"#value{next(self._numbers)}", sort)

    def build_totality_axiom(self, name: str) -> Formula:
        symbol = self.vocabulary.symbols[name]
        arguments = tuple(map(self._make_fresh_variable, symbol.arguments))
        value = self._make_fresh_variable(symbol.result)
        return logic.make_forall(arguments, Between(((1, Count((value,), Atom(name, (*arguments, value)))),), 1, 1))

    def _bind_value(self, term: Apply, body: Formula) -> tuple[Variable, Formula]:
        """Return a fresh variable, and the formula that it is the value of `term` and satisfies `body`."""
        value = self._make_fresh_variable(self.vocabulary.symbols[term.symbol].result)
        rest = self.flatten_formula(logic.substitute_terms(body, {term: value}))
        return value, logic.make_and((Atom(term.symbol, (*term.arguments, value)), rest))

    def flatten_formula(self, formula: Formula) -> Formula:
        if isinstance(formula, Atom | Equal | Member):
            if (atom := _to_graph_atom(formula)) is not None:
                return atom
            if (term := next(filter(_is_simple, _list_applications(formula)), None)) is None:
                return formula
            value, body = self._bind_value(term, formula)
            return logic.make_exists((value,), body)
        if (collision := self._rewrite_collision(formula)) is not None:
            return self.flatten_formula(collision)
        return logic.map_subformulas(formula, self.flatten_formula)

    def flatten_count(self, count: Count) -> Count:
        """Flatten a closed count. With a single application, its value is counted too, which saves an inner
        quantifier.
        """
        terms = _list_applications(count.body)
        nodes = list(logic.walk_tree(count.body))
        if len(terms) == 1 and len(count.variables) <= 1 and set(count.variables) <= set(terms[0].arguments):
            equations = sum(isinstance(node, Equal) and _to_graph_atom(node) is not None for node in nodes)
            if nodes.count(terms[0]) > equations and logic.has_only_connectives(count.body):
                value, body = self._bind_value(terms[0], count.body)
                return Count((*count.variables, value), body)
        return Count(count.variables, self.flatten_formula(count.body))

    def flatten_fact(self, fact: Formula) -> Formula:
        variables, body = (fact.variables, fact.body) if isinstance(fact, ForAll) else ((), fact)
        if len(variables) > 1:
            return self.flatten_formula(fact)
        return logic.make_zero_count(self.flatten_count(Count(variables, logic.make_not(body))))

    def _rewrite_collision(self, formula: Formula) -> Formula | None:
        """Rewrite "two distinct elements share a value of f" as "some value is taken twice", which has two
        variables.
        """
        if not isinstance(formula, ForAll | Exists):
            return None
        body = formula.body if isinstance(formula, Exists) else logic.make_not(formula.body)
        variables = formula.variables
        if len(variables) == 1 and isinstance(formula.body, type(formula)):
            inner = formula.body
            return self._rewrite_collision(type(formula)((*variables, *inner.variables), inner.body))
        if len(variables) != 2 or variables[0].sort != variables[1].sort or variables[0] == variables[1]:
            return None
        x, y = variables
        parts = dict.fromkeys(iter_conjuncts(body))
        swap = {x: y, y: x}
        distinct = [part for part in parts if part in (logic.Not(Equal(x, y)), logic.Not(Equal(y, x)))]
        shared = [
            p for p in parts if isinstance(p, Equal) and logic.substitute_terms(p, swap) == Equal(p.right, p.left)
        ]
        if not distinct or len(shared) != 1 or not isinstance(term := shared[0].left, Apply):
            return None
        term = term if term.arguments == (x,) else shared[0].right
        others = [part for part in parts if part not in distinct and part not in shared]
        if not isinstance(term, Apply) or term.arguments != (x,):
            return None
        if any(logic.get_free_variables(part) not in ((x,), (y,)) for part in others):
            return None
        if not all(map(logic.has_only_connectives, others)):
            return None
        if any(logic.substitute_terms(part, swap) not in parts for part in others):
            return None
        value = self._make_fresh_variable(self.vocabulary.symbols[term.symbol].result)
        kind = logic.make_and((Equal(term, value), *(part for part in others if x in logic.get_free_variables(part))))
        twice = Exists((value,), Between(((1, Count((x,), kind)),), 2, None))
        return twice if isinstance(formula, Exists) else logic.make_not(twice)
