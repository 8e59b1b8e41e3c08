"""The declarations and the rules of a Markov logic program, as statements."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress

import lark

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import FomaxentError
from fomaxent.io import dialects, formulas
from fomaxent.io.alchemy_types import TypeTable
from fomaxent.io.clauses import ClauseSplitter
from fomaxent.io.dialects import Dialect
from fomaxent.io.precedence import parse_formula
from fomaxent.io.source import SourceFile, Tree, get_subtrees, get_tokens, walk_tree
from fomaxent.io.weights import evaluate_weight
from fomaxent.language import syntax
from fomaxent.language.syntax import Expression, Statement

PROGRAM_HINT = "a line is a type, a predicate's declaration, a weight and a formula, or a formula and a full stop"


class ProgramReader(formulas.FormulaTranslator):
    """`candidates` are the dialects that the file may be in. They agree on which terms are variables."""

    def __init__(self, source: SourceFile, candidates: Sequence[Dialect], sizes: Mapping[str | None, object]) -> None:
        super().__init__(source)
        self.candidates = candidates
        self.types = TypeTable(sizes, all(dialect.name == "pracmln" for dialect in candidates))
        self.declarations: list[Tree] = []  # of predicates
        self.blocked: set[str] = set()  # the predicates with a `!` argument
        self.starred: set[str] = set()

    def is_variable(self, term: str) -> bool:
        initial = term.removeprefix("+")[0]
        return initial == "?" or (initial.islower() and self.candidates[0] is not dialects.PRAC)

    def collect_constants(self, line: Tree) -> None:
        for atom in (tree for tree in walk_tree(line) if tree.data == "atom"):
            predicate, *terms = get_tokens(atom)
            self.register_atom(predicate, terms)
            for term, sort in zip(terms, self.predicates[predicate][0], strict=True):
                if term.type == "UNIQUE":
                    raise self.source.make_error_at(term, "! marks an argument only in a predicate's declaration")
                if not self.is_variable(term):
                    self.types.constants[sort][term.removeprefix("+").strip('"')] = None

    def reserve_names(self) -> None:
        self.reserved = {*self.predicates, *(name for constants in self.types.constants.values() for name in constants)}

    def read_declaration(self, line: Tree) -> bool:
        """Record the line if it declares a type or a predicate. Returns whether it does."""
        if line.data in ("sized", "listed", "ranged"):
            self.types.declare_type(self.source, line)
            return True
        return line.data in ("bare", "starred") and self._declare_predicate(line)

    def _declare_predicate(self, line: Tree) -> bool:
        atom, *rest = get_subtrees(line)[0].children
        if rest or not isinstance(atom, lark.Tree) or atom.data != "atom" or atom.children[0] in self.predicates:
            if line.data == "starred":
                raise self.source.make_unsupported_error("* templates, which stand for both signs of an atom,", line)
            if get_tokens(line):
                raise self.source.make_error_at(line, "two factors follow only a predicate's declaration", PROGRAM_HINT)
            return False
        name, *arguments = get_tokens(atom)
        for argument in arguments:
            if argument.type == "PREFIXED":
                raise self.source.make_error_at(name, f"the predicate {name} is not declared", "declare it first")
            if argument.type == "UNIQUE":
                if self.candidates == [dialects.TUFFY]:
                    raise self.source.make_unsupported_error(
                        "Tuffy's key constraints (!)", argument, "state it as a hard rule"
                    )
                self.blocked.add(str(name))
        sorts = tuple(
            self.types.register_type(argument.rstrip("! \t"), self.source.get_position(argument))
            for argument in arguments
        )
        self.predicates[str(name)] = (sorts, self.source.get_position(name))
        self.declarations.append(line)
        if line.data == "starred":
            self.starred.add(str(name))
        return True

    def translate_declaration(self, line: Tree) -> list[Statement]:
        """The weights of a predicate's factors, and the fact that its `!` arguments stand for."""
        name, *arguments = get_tokens(next(line.find_data("atom")))
        statements = self.translate_factors(name, *factors) if (factors := get_tokens(line)) else []
        if name in self.blocked:
            variables, atom = self.make_generic_atom(name)
            others = [v for v, argument in zip(variables, arguments, strict=True) if argument.type != "UNIQUE"]
            one = syntax.Quantified("exists!", tuple(syntax.Binder(v) for v in variables if v not in others), atom)
            statements.append(
                syntax.FactStatement(formulas.make_forall(others, one), position=self.source.get_position(name))
            )
        return statements

    def read_rule(self, line: Tree) -> list[Statement]:
        check_deadline()
        position, (formula,) = self.source.get_position(line), get_subtrees(line)
        body, *conditions = self.translate_parts(*parse_formula(self.source, formula, self.candidates))
        if line.data == "hard":
            body = syntax.Implies(syntax.make_conjunction(conditions), body) if conditions else body
            return [self.make_hard_rule(body, line)]
        weight = evaluate_weight(self.source, get_tokens(line)[0]) if line.data == "soft" else None
        shares = [(1, body)] if weight == 0 else self._split_weight(line, body)
        values = (
            syntax.Placeholder(True, position=position)
            if weight is None
            else syntax.Number(weight / n, position=position)
            for n, _ in shares
        )
        parts = (syntax.make_conjunction([*conditions, part]) for _, part in shares)
        return [
            syntax.WeightStatement(value, part, position=position) for value, part in zip(values, parts, strict=True)
        ]

    def _split_weight(self, line: Tree, body: Expression) -> list[tuple[int, Expression]]:
        """The formulas that carry the weight, each with the divisor of its share."""
        splitting = [dialect for dialect in self.candidates if dialect.splits_weights]
        if not splitting:
            return [(1, body)]
        marked = {token[1:] for token in itertools.chain(*map(get_tokens, walk_tree(line))) if token[0] == "+"}
        templates = [name for name, token in self.free.items() if token in marked]
        splitter = ClauseSplitter(
            self.predicates, self.types.get_members, self.reserved, body, self.source.get_position(line)
        )
        if len(splitting) == len(self.candidates):
            return splitter.split_formula(templates)
        with suppress(FomaxentError):  # a formula that is too large to split has several clauses
            if (shares := splitter.split_formula(templates)) == [(1, body)]:
                return shares
        subject = "this formula has no weight, and " if line.data == "bare" else ""
        others = " or ".join(dict.fromkeys(dialect.name for dialect in self.candidates if not dialect.splits_weights))
        raise self.source.make_error_at(
            line,
            f"{subject}the dialects that fit this file weigh this formula differently: alchemy divides the weight "
            f"among its clauses, and {others} puts it on the whole formula",
            dialects.suggest_dialects(self.candidates),
        )
