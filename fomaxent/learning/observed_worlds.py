"""Fully observed worlds, as the values of a base's entries."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.problem import Problem
from fomaxent.core.row_array import to_row_array
from fomaxent.core.spelling import suggest_fix
from fomaxent.core.world_space import Indices, build_counting_problem
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.tabulation import build_factor_graph, ground_factor_graph
from fomaxent.io.database import DatabaseLiteral
from fomaxent.language import check_statements, syntax, traversal
from fomaxent.language.signature import Signature
from fomaxent.learning.facts import add_facts
from fomaxent.learning.template_signature import DUMMY_SIZE
from fomaxent.learning.world_data import WorldData
from fomaxent.lowering import lower_base


class ObservedWorld:
    """The world in `data`, in which an atom that is not stated is false.

    `statements` are the declarations and rules. The sorts in `open_sorts` have the individuals that the statements name
    and then the data's, and `base` has those sizes.
    """

    def __init__(self, data: WorldData, statements: Sequence[syntax.Statement], open_sorts: Collection[str]) -> None:
        self.path, self._open_sorts = data.path, open_sorts
        signature = check_statements(statements, dict.fromkeys(open_sorts, DUMMY_SIZE)).signature
        self._indices = {name: dict(sort.indices) for name, sort in signature.sorts.items()}
        self.rows: defaultdict[str, set[tuple[int, ...]]] = defaultdict(set)  # true atoms; a function's value is last
        self.stated: set[str] = set()  # the symbols that the data mentions
        for sort, names in data.constants.items():
            for name in names if sort in self._indices else ():
                self._get_index(sort, name, None)
        self._add_literals(data.literals, signature)
        if data.tables:
            self._add_tables(data.tables, statements)
        # A sort cannot be empty, so such a sort has a dummy individual that no count ranges over.
        self.empty_sorts = {sort for sort in open_sorts if not self._indices[sort]}
        self.base = check_statements(statements, {sort: len(self._indices[sort]) or 1 for sort in open_sorts})

    def _get_index(self, sort: str, name: str, position: Position | None) -> int:
        indices = self._indices[sort]
        if name not in indices and sort not in self._open_sorts:
            raise InputError(f"{name} is not in the domain {sort}", position, "add it to the domain")
        return indices.setdefault(name, len(indices))

    def _add_literals(self, literals: Iterable[DatabaseLiteral], signature: Signature) -> None:
        signs: dict[tuple[str, tuple[int, ...]], str] = {}
        for sign, name, terms, position in literals:
            if (symbol := signature.symbols.get(name)) is None or symbol.result:
                fix = suggest_fix(name, signature.symbols, "declare it")
                raise InputError(f"the template declares no predicate {name}", position, fix)
            if len(terms) != len(symbol.arguments):
                raise InputError(f"{name} is declared as {name}({', '.join(symbol.arguments)})", position)
            if sign == "?":
                raise InputError("learning needs the value of every atom", position, "state this one as true or false")
            row = tuple(self._get_index(*pair, position) for pair in zip(symbol.arguments, terms, strict=True))
            if signs.setdefault((name, row), sign) != sign:
                raise InputError("this atom is stated as both true and false", position)
            self.stated.add(name)
            if not sign:
                self.rows[name].add(row)

    def _add_tables(self, paths: Sequence[str], statements: Sequence[syntax.Statement]) -> None:
        rules = syntax.FactStatement | syntax.WeightStatement
        stated: Sequence[syntax.Statement] = [each for each in statements if not isinstance(each, rules)]
        sizes: dict[str | None, int] = dict.fromkeys(self._open_sorts, DUMMY_SIZE)
        for path in paths:
            stated = add_facts(stated, path, sizes)
        base = check_statements(stated, sizes)
        sorts, symbols = base.signature.sorts, base.signature.symbols
        mentioned = set().union(*map(traversal.collect_symbols, base.resolved))
        relations = [syntax.DeclaredSymbol(x.name) for x in symbols.values() if len(x.arguments) > 1 and not x.result]
        sizes = {sort: len(sorts[sort].names) or 1 for sort in self._open_sorts}
        problem = lower_base(check_statements([*stated, syntax.Closed(tuple(relations))], sizes))
        graph = ground_factor_graph(build_counting_problem(problem))
        if graph.has_conflict:
            raise InputError(f"{self.path} states an atom as both true and false, or a function with two values")
        indices = {name: [self._get_index(name, x, None) for x in sort.names] for name, sort in sorts.items()}
        for name in mentioned:
            symbol, arguments = symbols[name], graph.entries.list_arguments(name)
            values = ~graph.entries.codes[graph.entries.slices[name]]
            # A list of true atoms leaves the others unstated, whereas a column of yes and no leaves them unknown.
            if (values < 0).any() and (symbol.result or (values == 0).any()):
                row = zip(symbol.arguments, arguments[values.argmin()], strict=True)
                atom = f"{name}({', '.join(sorts[sort].names[index] for sort, index in row)})"
                raise InputError(f"{self.path} gives no value for {atom}", fix="learning needs every value")
            columns = [*symbol.arguments, *filter(None, [symbol.result])]
            for row in np.column_stack([arguments, values])[(values > 0) | bool(symbol.result)].tolist():
                self.rows[name].add(tuple(indices[sort][index] for sort, index in zip(columns, row, strict=False)))
        self.stated |= mentioned

    @cached_property
    def problem(self) -> Problem:
        """The facts and weights, without those that range over an empty sort. It raises if the data breaks a fact."""
        problem = lower_base(self.base)
        facts = [
            x for x in problem.facts if not (isinstance(x.formula, logic.ForAll) and self.has_empty_sort(x.formula))
        ]
        for fact in facts:
            if build_factor_graph(self.build_entries(problem, [fact.formula])[0], [fact.formula], ()).has_conflict:
                raise InputError(f"{self.path} breaks this fact", fact.source, "correct the data, or soften the fact")
        weights = tuple(weight for weight in problem.weights if not self.has_empty_sort(weight.count))
        return Problem(problem.vocabulary, tuple(facts), weights)

    def has_empty_sort(self, binder: logic.Count | logic.ForAll) -> bool:
        return any(variable.sort in self.empty_sorts for variable in binder.variables)

    def build_entries(
        self, problem: Problem, nodes: Iterable[logic.Node], targets: Collection[str] = ()
    ) -> tuple[EntryIndex, Indices]:
        """Return an index of the symbols in `nodes` in which only `targets` are open, and those entries' values."""
        names = dict.fromkeys([*targets, *logic.get_symbols(*nodes)])
        vocabulary = problem.vocabulary.restrict_to(names)
        targets = [name for name in targets if self.empty_sorts.isdisjoint(vocabulary.symbols[name].arguments)]
        closed = (name for name, symbol in vocabulary.symbols.items() if name not in targets and not symbol.result)
        entries = EntryIndex(vocabulary, {name: frozenset(self.rows[name]) for name in closed})
        values, is_fixed = np.zeros(len(entries.codes), np.int64), np.ones(len(entries.codes), bool)
        for name, symbol in vocabulary.symbols.items():
            arity = len(symbol.arguments)
            rows = to_row_array(frozenset(self.rows[name]), arity + bool(symbol.result))
            if symbol.result and len(rows) != vocabulary.count_entries(name):
                raise InputError(f"{self.path} does not give one value for each entry of the function {name}")
            if len(rows):
                values[entries.find_entries(name, rows.T[:arity])] = rows[:, arity] if symbol.result else 1
            is_fixed[entries.slices[name]] = name not in targets
        entries.fix_values(np.flatnonzero(is_fixed), values[is_fixed])
        return entries, values[entries.open_entries]
