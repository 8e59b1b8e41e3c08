"""A predicate s(x) for each `exists y: f(x, y)`, which makes a rate of such a formula unary.

Its definition is the fact about pairs `f(x, y) -> s(x)`, and the converse, which holds almost surely.
"""

from dataclasses import replace

from fomaxent.core import logic
from fomaxent.core.logic import Atom, Count, Formula, Variable
from fomaxent.core.problem import Fact, Problem, Symbol, Vocabulary, get_sort_name, list_statements
from fomaxent.engines.limit.binary_constraints import is_universal_binary
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.statements import list_nodes


class NeighbourPredicates:
    """The predicates for the formulas with one free variable in `problem`."""

    def __init__(self, problem: Problem, infinite: frozenset[str]) -> None:
        self._problem, self._names = problem, Denotations(problem.vocabulary, infinite, [])
        nodes = (x for node in list_nodes(list_statements(problem)) for x in logic.walk_tree(node))
        matches = (x for x in map(self._match_formula, nodes) if x and isinstance(x[0], Variable))
        self.symbols = {
            formula: Symbol(f"exists #{index}", (formula.variables[0].sort,))
            for index, formula in enumerate(dict.fromkeys(formula for _, formula in matches))
        }

    def _match_formula(self, node: logic.Node) -> tuple[logic.Term, logic.ForAll] | None:
        """Return t and `forall x, y: f(x, y)` if `node` is `exists y: f(t, y)` or its negation."""
        if not isinstance(node, logic.Exists | logic.ForAll) or len(node.variables) > 1:
            return None
        terms = {x for x in logic.walk_tree(node.body) if isinstance(x, Variable | logic.Individual | logic.Apply)}
        if len(terms := terms - {node.variables[0]}) != 1:
            return None
        (term,), symbols = terms, self._problem.vocabulary.symbols
        x, y = Variable("\nowner", get_sort_name(term, symbols)), Variable("\nneighbour", node.variables[0].sort)
        body = logic.substitute_terms(node.body, {term: x, node.variables[0]: y})
        formula = logic.ForAll((x, y), body if isinstance(node, logic.Exists) else logic.make_not(body))
        return (term, formula) if is_universal_binary(self._names, formula) else None

    def rewrite_formula(self, node: Formula) -> Formula:
        if (match := self._match_formula(node)) is None or match[1] not in self.symbols:
            return logic.map_subformulas(node, self.rewrite_formula)
        atom = Atom(self.symbols[match[1]].name, (match[0],))
        return atom if isinstance(node, logic.Exists) else logic.make_not(atom)

    def build_problem(self) -> Problem:
        """Return the problem in terms of the predicates, with their definitions."""

        def rewrite_count(count: Count) -> Count:
            return replace(count, body=self.rewrite_formula(count.body))

        problem = self._problem
        facts = [replace(x, formula=self.rewrite_formula(x.formula)) for x in problem.facts]
        for formula, symbol in self.symbols.items():
            (x, y), body = formula.variables, formula.body
            atom = Atom(symbol.name, (x,))
            facts.append(Fact(logic.make_forall((x, y), logic.make_implies(body, atom))))
            facts.append(Fact(logic.make_forall((x,), logic.make_implies(atom, logic.make_exists((y,), body)))))
        symbols = {**problem.vocabulary.symbols, **{x.name: x for x in self.symbols.values()}}
        return replace(
            problem,
            vocabulary=Vocabulary(problem.vocabulary.sorts, symbols),
            facts=tuple(facts),
            weights=tuple(replace(x, count=rewrite_count(x.count)) for x in problem.weights),
            constraints=tuple(
                replace(x, terms=tuple((c, rewrite_count(count)) for c, count in x.terms)) for x in problem.constraints
            ),
        )
