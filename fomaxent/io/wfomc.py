"""WFOMC's model-counting problems (`.wfomcs`) and its dialect of Markov logic."""

import itertools
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

import lark

from fomaxent.core.fresh_names import extend_name, make_fresh_names
from fomaxent.io import formulas
from fomaxent.io.source import Branch, SourceFile, Tree
from fomaxent.language import syntax
from fomaxent.language.declarations import make_individual
from fomaxent.language.syntax import Expression, Statement

_HINTS = {
    "wfomcs": r"the file is a sentence such as \forall X: (p(X) -> q(X)), a domain such as V = 10, "
    "and then any weights, cardinalities and evidence, in that order",
    "mln": "in WFOMC's dialect each rule starts with its weight or ends in a full stop, and a domain such as "
    "person = 10 follows the rules",
}
_ORDER = re.compile(r"LEQ|PRED[0-9]{0,18}|CIRCULAR_PRED")
_MAX_PAIRWISE = 8  # `ExactlyOne` of more predicates than this is encoded as a sum, which does not grow quadratically


def read_wfomc(source: SourceFile, start: str, queries: Iterable[str]) -> list[Statement]:
    """`start` is "wfomcs" or "mln". Individuals that only the `queries` mention are named as well."""
    tree = source.parse_tree(source.text, "wfomc", start, _HINTS[start])
    parts = [part for part in tree.children if isinstance(part, lark.Tree)]
    domain = next(part for part in parts if part.data in ("sized", "listed"))
    reader = _WfomcReader(source, str(domain.children[0]))
    # The evidence goes before the weights and cardinalities, since it may bring in a predicate.
    later = [part for part in parts if part.data in ("factors", "cardinality")]
    first = [part for part in parts if part is not domain and part.data not in ("factors", "cardinality")]
    body = [statement for part in first + later for statement in reader.read_statements(part)]
    return [reader.read_domain(domain, queries), *reader.make_declarations(), *body]


class _WfomcReader(formulas.FormulaTranslator):
    def __init__(self, source: SourceFile, sort: str) -> None:
        super().__init__(source)
        self.sort = sort
        self.constants: dict[str, lark.Token] = {}
        self.weighted: set[str] = set()

    def is_variable(self, term: lark.Token) -> bool:
        return len(term) == 1 and term.isupper()

    def register_atom(self, predicate: lark.Token, terms: Sequence[lark.Token]) -> None:
        self.predicates.setdefault(str(predicate), ((self.sort,) * len(terms), self.source.get_position(predicate)))
        super().register_atom(predicate, terms)
        self.constants.update((str(term), term) for term in terms if not self.is_variable(term))

    def make_declarations(self) -> list[Statement]:
        """Declare the predicates. Those that WFOMC reserves for its linear order become definitions over ours."""
        reserved = {
            name: position
            for name, (sorts, position) in self.predicates.items()
            if len(sorts) == 2 and _ORDER.fullmatch(name)
        }
        predicates = {name: entry for name, entry in self.predicates.items() if name not in reserved}
        if not reserved:
            return [*formulas.make_declarations(predicates)]
        order, first_use = extend_name("before", {*predicates, *self.constants}), next(iter(reserved.values()))
        statements: list[Statement] = [
            *formulas.make_declarations(predicates | {order: ((self.sort, self.sort), first_use)}),
            syntax.Order(syntax.Name(order, position=first_use), position=first_use),
        ]
        pair = syntax.Name("x"), syntax.Name("y")
        for name, position in reserved.items():
            body: Expression
            if name == "LEQ":
                body = syntax.OrNode((syntax.Compare("=", *pair), syntax.Name(order, pair)))
            elif name == "CIRCULAR_PRED":
                body = syntax.Successor("circular", order, None, pair, position=position)
            else:
                distance = syntax.Number(Fraction(name.removeprefix("PRED") or 1))
                body = syntax.Successor("next", order, distance, pair, position=position)
            statements.append(syntax.Define(name, (syntax.Binder("x"), syntax.Binder("y")), body, position=position))
        return statements

    def translate_extension(self, tree: Tree, tokens: Sequence[lark.Token]) -> Expression:
        """`ExactlyOne[p, q]`: each individual has just one of the properties."""
        if len(tokens) == 1:
            fix = rf"WFOMC ignores it; delete it, or write \forall X: ({tokens[0]}(X))"
            raise self.source.make_error_at(tree, "ExactlyOne needs two or more predicates", fix)
        (variable,) = make_fresh_names(1, self.reserved)
        for predicate in tokens:
            self.register_atom(predicate, [lark.Token("NAME", "X")])
        atoms = [
            syntax.Name(str(name), (syntax.Name(variable),), position=self.source.get_position(name)) for name in tokens
        ]
        if len(atoms) > _MAX_PAIRWISE:
            total = syntax.Add(tuple(syntax.CountNode((), atom) for atom in atoms))
            return formulas.make_forall([variable], syntax.Compare("=", total, make_individual("1")))
        exclusions = (syntax.NotNode(syntax.AndNode(pair)) for pair in itertools.combinations(atoms, 2))
        return formulas.make_forall([variable], syntax.AndNode((syntax.OrNode(tuple(atoms)), *exclusions)))

    def read_statements(self, tree: Tree) -> list[Statement]:
        match tree.data, tree.children:
            case "hard", [formula]:
                return [self.make_hard_rule(self.translate_parts(formula)[0], tree)]
            case "soft", [weight, formula]:
                value = self.source.make_number(weight)
                return [
                    syntax.WeightStatement(
                        value, self.translate_parts(formula)[0], position=self.source.get_position(tree)
                    )
                ]
            case "factors", [if_true, if_false, lark.Token() as predicate]:
                if self._require_predicate(predicate) in self.weighted:
                    raise self.source.make_error_at(predicate, f"{predicate} has weights already", "keep one line")
                self.weighted.add(str(predicate))
                return self.translate_factors(predicate, if_true, if_false)
            case "cardinality", [total, operator, number]:
                return [
                    syntax.FactStatement(
                        self.make_comparison(self._read_sum(total), operator, number),
                        position=self.source.get_position(tree),
                    )
                ]
        return [
            self._read_fact(part) for part in (tree.children if tree.data in ("conjunction", "evidence") else [tree])
        ]

    def _read_fact(self, tree: Branch) -> Statement:
        (body,) = self.translate_parts(tree)
        for token in self.free.values():
            fix = rf"bind it with \forall {token}: (...), or write an individual, which starts in lower case"
            raise self.source.make_error_at(token, f"the variable {token} is not bound", fix)
        return self.make_hard_rule(body, tree)

    def _require_predicate(self, predicate: Branch) -> str:
        if str(predicate) not in self.predicates:
            fix = f"the predicates are {', '.join(self.predicates)}"
            raise self.source.make_error_at(predicate, f"no formula mentions the predicate {predicate}", fix)
        return str(predicate)

    def _read_sum(self, tree: Branch) -> Expression:
        """`2 |p| - |q|`, whose tree leans to the left."""
        terms: list[Expression] = []
        while isinstance(tree, lark.Tree) and tree.data == "total":
            tree, sign, size = tree.children
            terms.append(syntax.Minus(self._read_cardinality(size)) if sign == "-" else self._read_cardinality(size))
        return syntax.Add((self._read_cardinality(tree), *reversed(terms))) if terms else self._read_cardinality(tree)

    def _read_cardinality(self, tree: Branch) -> Expression:
        assert isinstance(tree, lark.Tree)
        self._require_predicate(tree.children[-1])
        variables, atom = self.make_generic_atom(tree.children[-1])
        count = syntax.CountNode(tuple(map(syntax.Binder, variables)), atom)
        if len(tree.children) == 1:
            return count
        return syntax.Multiply((self.source.make_number(tree.children[0]), count))

    def read_domain(self, tree: Tree, queries: Iterable[str]) -> Statement:
        """`person = 3` has the individuals person0, person1 and person2. Only the first and those in use are named."""
        position = self.source.get_position(tree)
        size = self.source.parse_integer(tree.children[1]) if tree.data == "sized" else None
        if size is None:
            names = list(dict.fromkeys(map(str, tree.children[1:])))
        else:
            numbered = re.compile(rf"\b{re.escape(self.sort)}(0|[1-9][0-9]{{0,17}})\b")
            numbers = {0, *(int(number) for text in (*self.constants, *queries) for number in numbered.findall(text))}
            names = [f"{self.sort}{number}" for number in sorted(numbers) if number < size]
        if unknown := self.constants.keys() - set(names):
            fix = "add it to the domain" if size is None else f"they are {self.sort}0 to {self.sort}{size - 1}"
            name = min(unknown)
            raise self.source.make_error_at(self.constants[name], f"{name} is not one of the individuals", fix)
        return syntax.Domain(
            self.sort, size, tuple(syntax.Name(name, position=position) for name in names), position=position
        )
