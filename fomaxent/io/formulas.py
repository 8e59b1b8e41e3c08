"""Translates lark parse trees to syntax trees. All the format grammars use the same rule names for connectives."""

import re
from collections.abc import Iterable, Sequence

import lark

from fomaxent.core import logic
from fomaxent.core.errors import Position
from fomaxent.core.fresh_names import iter_numbered_names, make_fresh_names
from fomaxent.io.source import Branch, SourceFile, Tree, get_subtrees, get_tokens
from fomaxent.language import syntax
from fomaxent.language.declarations import make_individual
from fomaxent.language.syntax import Expression, Statement
from fomaxent.lowering.expressions import compute_logarithm

MAX_DEPTH = 60
_WEIGHT_DIGITS = 30  # 12 remain after multiplication by a count of 1e18


def make_forall(variables: Iterable[str], body: Expression) -> Expression:
    binders = tuple(syntax.Binder(name) for name in variables)
    return syntax.Quantified("forall", binders, body) if binders else body


def make_declarations(predicates: dict[str, tuple[tuple[str, ...], Position]]) -> list[syntax.Declaration]:
    """Return one declaration for each of `predicates`, which maps a name to its sorts and source position."""
    return [
        syntax.Declaration("predicate", (syntax.DeclaredSymbol(name, sorts, position=position),), position=position)
        for name, (sorts, position) in predicates.items()
    ]


class FormulaTranslator:
    """The base class of the dialects' formula translators. A subclass identifies variables, and records or checks
    atoms.
    """

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        # The file's own names that a variable of ours must not have.
        self.reserved = set(re.findall(r"\b[a-z]\d*\b", source.text))
        self.predicates: dict[str, tuple[tuple[str, ...], Position]] = {}
        self.free: dict[str, lark.Token] = {}  # of the last formula
        self._names: dict[str, str] = {}

    def is_variable(self, term: lark.Token) -> bool:
        raise NotImplementedError

    def register_atom(self, predicate: lark.Token, terms: Sequence[lark.Token]) -> None:
        """Called for each atom. By default its predicate must have been declared."""
        if predicate not in self.predicates:
            raise self.source.make_error_at(predicate, f"the predicate {predicate} is not declared", "declare it first")
        arity = len(self.predicates[predicate][0])
        if arity != len(terms):
            message = f"{predicate} takes {arity} argument{'s' * (arity != 1)}, not {len(terms)}"
            raise self.source.make_error_at(predicate, message)

    def translate_parts(self, *trees: Branch) -> list[Expression]:
        """The parts of one statement, which share their free variables."""
        self.free, self._names = {}, {}
        return [self.translate_formula(tree, frozenset(), 0) for tree in trees]

    def make_hard_rule(self, body: Expression, line: Branch) -> Statement:
        """Return the fact that `body`, the last formula, holds for all values of its free variables."""
        return syntax.FactStatement(make_forall(self.free, body), position=self.source.get_position(line))

    def translate_formula(self, tree: Branch, bound: frozenset[str], depth: int) -> Expression:
        assert isinstance(tree, lark.Tree)
        position = self.source.get_position(tree)
        self.source.check_nesting(tree, depth, MAX_DEPTH)
        tokens = get_tokens(tree)
        if tree.data in ("forall", "exists", "counting", "modular"):
            return self._translate_quantified(tree, tokens, bound, depth)
        parts = [self.translate_formula(child, bound, depth + 1) for child in get_subtrees(tree)]
        match tree.data:
            case "atom":
                self.register_atom(tokens[0], tokens[1:])
                return syntax.Name(
                    str(tokens[0]), tuple(self._translate_term(term, bound) for term in tokens[1:]), position=position
                )
            case "equal" | "unequal":
                left, right = (self._translate_term(term, bound) for term in tokens)
                return syntax.Compare("=" if tree.data == "equal" else "!=", left, right, position=position)
            case "truth":
                return logic.Truth(tokens[0] == "+")
            case "negation":
                return syntax.NotNode(parts[0], position=position)
            case "conjunction":
                return syntax.AndNode(tuple(parts), position=position)
            case "disjunction":
                return syntax.OrNode(tuple(parts), position=position)
            case "implication":
                return syntax.Implies(*parts, position=position)
            case "equivalence":
                return syntax.IffNode(*parts, position=position)
            case "exclusion":
                return syntax.NotNode(syntax.IffNode(*parts, position=position), position=position)
        return self.translate_extension(tree, tokens)

    def translate_extension(self, tree: Tree, tokens: Sequence[lark.Token]) -> Expression:
        """A form that only this dialect has."""
        raise NotImplementedError

    def _translate_quantified(
        self, tree: Tree, tokens: list[lark.Token], bound: frozenset[str], depth: int
    ) -> Expression:
        position = self.source.get_position(tree)
        variables = tokens[2:] if tree.data in ("counting", "modular") else tokens
        for variable in variables:
            if not self.is_variable(variable):
                raise self.source.make_error_at(variable, f"{variable} is a constant, and cannot be quantified")
        binders = tuple(
            syntax.Binder(self._rename_variable(name), position=self.source.get_position(name)) for name in variables
        )
        body = self.translate_formula(tree.children[-1], bound | set(map(str, variables)), depth + 1)
        if tree.data == "modular":
            remainder, modulus = map(self.source.make_number, tokens[:2])
            count = syntax.CountNode(binders, body, position=position)
            return syntax.Compare("=", syntax.Modulo(count, modulus, position=position), remainder, position=position)
        if tree.data == "counting":
            return self.make_comparison(syntax.CountNode(binders, body, position=position), tokens[0], tokens[1])
        return syntax.Quantified("forall" if tree.data == "forall" else "exists", binders, body, position=position)

    def make_comparison(self, left: Expression, operator: Branch, number: Branch) -> Expression:
        right = self.source.make_number(number)
        return syntax.Compare(str(operator), left, right, position=self.source.get_position(operator))  # type: ignore[arg-type]

    def _translate_term(self, term: lark.Token, bound: frozenset[str]) -> Expression:
        if not self.is_variable(term):
            return make_individual(term.strip('"'), self.source.get_position(term))
        name = self._rename_variable(term)
        if term not in bound:
            self.free.setdefault(name, term)
        return syntax.Name(name, position=self.source.get_position(term))

    def _rename_variable(self, name: str) -> str:
        """Our free variables are one lower-case letter with optional digits."""
        if name not in self._names:
            stem = name.lstrip("+?")
            letter = stem[0].lower() if stem[0].isascii() and stem[0].isalpha() else "x"
            kept = [letter + stem[1:]] if stem[1:].isascii() and stem[1:].isdigit() else [letter]
            candidates = iter_numbered_names(letter, self.reserved, kept, start=2)
            self._names[name] = next(new for new in candidates if new not in self._names.values())
        return self._names[name]

    def make_generic_atom(self, predicate: Branch | str) -> tuple[list[str], syntax.Name]:
        """Return a fresh variable for each argument of `predicate`, and its atom over them."""
        variables = make_fresh_names(len(self.predicates[str(predicate)][0]), self.reserved)
        position = self.source.get_position(predicate) if isinstance(predicate, lark.Token) else None
        return variables, syntax.Name(str(predicate), tuple(map(syntax.Name, variables)), position=position)

    def translate_factors(self, predicate: lark.Token, if_true: Branch, if_false: Branch) -> list[Statement]:
        """Weights that multiply, one for each true atom of the predicate and one for each false one."""
        variables, atom = self.make_generic_atom(predicate)
        statements: list[Statement] = []
        for token, literal, opposite in ((if_true, atom, syntax.NotNode(atom)), (if_false, syntax.NotNode(atom), atom)):
            factor, position = self.source.parse_number(token), self.source.get_position(token)
            if factor < 0:
                fix = "they define no distribution; if they stand for an existential quantifier, write that"
                raise self.source.make_unsupported_error("negative factors", token, fix)
            if factor == 0:
                statements.append(syntax.FactStatement(make_forall(variables, opposite), position=position))
            elif factor != 1:
                value = syntax.Number(compute_logarithm(factor, position, _WEIGHT_DIGITS))
                statements.append(syntax.WeightStatement(value, literal, position=position))
        return statements
