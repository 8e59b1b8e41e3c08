"""Alchemy's reading of a weighted formula: the weight is divided evenly among the clauses of its CNF."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from fomaxent.core.errors import InputError, IntractableError, Position
from fomaxent.core.fresh_names import make_fresh_names
from fomaxent.language import syntax, traversal
from fomaxent.language.declarations import make_individual
from fomaxent.language.syntax import Expression

MAX_LITERALS = 200_000  # generated while one formula is converted

type Clause = tuple[Expression, ...]
type Bindings = Mapping[str, Expression]


class ClauseSplitter:
    """Converts as Alchemy does, since the number of clauses sets their weight: no clause is dropped as redundant."""

    def __init__(
        self,
        predicates: Mapping[str, tuple[Sequence[str], Position]],
        get_members: Callable[[str], tuple[float, Collection[str]]],
        reserved: Collection[str],
        formula: Expression,
        position: Position,
    ) -> None:
        self.predicates, self.get_members, self.reserved = predicates, get_members, reserved
        self.formula, self.position = formula, position
        self.has_universal = False
        self.literal_count = 0
        self.renamed: dict[int, str] = {}  # by the identity of the binder, so that its copies share a name

    def split_formula(self, templates: Sequence[str]) -> list[tuple[int, Expression]]:
        """The formulas that share the weight, each with its divisor. `templates` are the variables marked `+`."""
        if len(self._convert_instance({})) == 1 and not self.has_universal:
            return [(1, self.formula)]
        instances = map(self._convert_instance, self._enumerate_bindings(templates, self.formula))
        return [(len(parts), part) for parts in instances for part in parts]

    def _convert_instance(self, bindings: Bindings) -> list[Expression]:
        """The clauses. The unit clauses count as one, their conjunction."""
        clauses = [syntax.make_disjunction(clause) for clause in self._convert_formula(self.formula, True, bindings)]
        units = [clause for clause in clauses if not isinstance(clause, syntax.OrNode | syntax.Quantified)]
        others: list[Expression] = [
            clause for clause in clauses if isinstance(clause, syntax.OrNode | syntax.Quantified)
        ]
        return [*others, syntax.make_conjunction(units)] if units else others

    def _convert_formula(self, formula: Expression, is_positive: bool, bindings: Bindings) -> list[Clause]:
        match formula:
            case syntax.NotNode(body):
                return self._convert_formula(body, not is_positive, bindings)
            case syntax.Implies(left, right):
                return self._convert_formula(syntax.OrNode((syntax.NotNode(left), right)), is_positive, bindings)
            case syntax.IffNode(left, right):
                both = syntax.AndNode((syntax.Implies(left, right), syntax.Implies(right, left)))
                return self._convert_formula(both, is_positive, bindings)
            case syntax.AndNode(parts) | syntax.OrNode(parts):
                converted = [self._convert_formula(part, is_positive, bindings) for part in parts]
                is_conjunction = isinstance(formula, syntax.AndNode) == is_positive
                return list(itertools.chain(*converted)) if is_conjunction else self._distribute_disjunction(converted)
            case syntax.Quantified():
                return self._convert_quantifier(formula, is_positive, bindings)
        self._count_literals(1)
        terms = [bindings.get(x.text, x) if isinstance(x, syntax.Name) else x for x in traversal.get_children(formula)]
        if isinstance(formula, syntax.Compare):
            atom: Expression = syntax.Compare("=", *terms, position=formula.position)
            is_positive = is_positive == (formula.operator == "=")
        else:
            assert isinstance(formula, syntax.Name)
            atom = replace(formula, arguments=tuple(terms))
        return [(atom if is_positive else syntax.NotNode(atom),)]

    def _convert_quantifier(self, formula: syntax.Quantified, is_positive: bool, bindings: Bindings) -> list[Clause]:
        renamed = {binder.name: self._rename_variable(binder) for binder in formula.variables}
        clauses = self._convert_formula(
            formula.body, is_positive, {**bindings, **{k: syntax.Name(v) for k, v in renamed.items()}}
        )
        if (formula.kind == "forall") == is_positive:
            self.has_universal = True
            return clauses
        # Alchemy expands an existential quantifier into a disjunction. One clause stays one, so it can stay quantified.
        sorts = [self._find_sort(name, formula.body) for name in renamed]
        if len(clauses) == 1 and any(sort is None or self.get_members(sort)[0] > 1 for sort in sorts):
            binders = tuple(map(syntax.Binder, renamed.values(), sorts, strict=True))
            return [
                (syntax.Quantified("exists", binders, syntax.make_disjunction(clauses[0]), position=formula.position),)
            ]
        instances = self._enumerate_bindings(list(renamed), formula.body)
        return self._distribute_disjunction(
            [self._convert_formula(formula.body, is_positive, {**bindings, **new}) for new in instances]
        )

    def _distribute_disjunction(self, disjuncts: Sequence[list[Clause]]) -> list[Clause]:
        clauses = []
        for combination in itertools.product(*disjuncts):
            self._count_literals(sum(map(len, combination)))
            clauses.append(tuple(dict.fromkeys(itertools.chain(*combination))))
        return clauses

    def _count_literals(self, count: int) -> None:
        self.literal_count += count
        if self.literal_count > MAX_LITERALS:
            message = f"Alchemy's clauses for this formula exceed the limit of {MAX_LITERALS:,} literals"
            raise IntractableError(
                message, self.position, "to put the weight on the whole formula, use --dialect forclift"
            )

    def _rename_variable(self, binder: object) -> str:
        if id(binder) not in self.renamed:
            used = (node.text for node in traversal.walk_tree(self.formula) if isinstance(node, syntax.Name))
            (self.renamed[id(binder)],) = make_fresh_names(1, {*self.reserved, *used, *self.renamed.values()})
        return self.renamed[id(binder)]

    def _find_sort(self, variable: str, scope: Expression) -> str | None:
        for node in traversal.walk_tree(scope):
            if isinstance(node, syntax.Name) and syntax.Name(variable) in node.arguments:
                return self.predicates[node.text][0][node.arguments.index(syntax.Name(variable))]
        return None

    def _enumerate_bindings(self, variables: Sequence[str], scope: Expression) -> Iterator[Bindings]:
        domains = []
        for variable in variables:
            sort = self._find_sort(variable, scope)
            size, constants = self.get_members(sort) if sort else (math.inf, ())
            if not constants or size != len(constants):
                message = f"Alchemy expands this formula over the constants for {variable}, and they are not all listed"
                raise InputError(message, self.position, "list the type's constants, or use --dialect forclift")
            domains.append(map(make_individual, constants))
        return (dict(zip(variables, values, strict=True)) for values in itertools.product(*domains))
