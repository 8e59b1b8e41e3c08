"""A fitted model as Markov logic that Alchemy loads, and that every dialect reads alike."""

import itertools
import re
from collections.abc import Iterator, Sequence

from fomaxent.core import logic
from fomaxent.core.errors import InputError, Position
from fomaxent.core.fresh_names import extend_name, iter_numbered_names
from fomaxent.core.logic import Formula, RowSet, Term, Variable, make_one_of
from fomaxent.core.problem import Problem, Sort, Vocabulary
from fomaxent.io import alchemy
from fomaxent.io.frozen_model import merge_weights
from fomaxent.io.mln_encoding import Encoder, match_clause
from fomaxent.io.source import SourceFile
from fomaxent.language import check_statements, unparse_node
from fomaxent.language.printer import format_call, format_number
from fomaxent.lowering import to_syntax
from fomaxent.lowering.count_algebra import rename_apart

_MAX_INVENTED_NAMES = 1000  # a larger type with no names is written as a range of integers
_MAX_LISTED = 100_000
_MAX_RANGE = 2**31 - 1  # Alchemy's integers have 32 bits
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_'-]*")
# Alchemy's keywords, and its built-in predicates and functions.
_RESERVED = re.compile(
    r"v|(?i:forall|exists?)|(greater|less)Than(Eq)?|substr|succ|plus|minus|times|dividedBy|mod|concat"
)


def format_mln(problem: Problem) -> str:
    """Facts and weights. A function becomes a predicate with a `!` argument, and evidence becomes hard formulas."""
    writer = _MlnWriter(problem.vocabulary)
    encoder = Encoder(problem.vocabulary, iter_numbered_names("Aux", writer.taken))
    for fact in (*problem.facts, *problem.evidence):
        for formula in _expand_block(fact.formula):
            encoder.add_fact(writer.simplify_formula(formula, fact.source))
    for weight in merge_weights(problem):
        count = writer.unnest_count(weight.count)
        encoder.add_weight(weight.value, writer.simplify_formula(count.body, None), count.variables)
    lines = writer.format_declarations()
    for atom in encoder.atoms.values():
        lines.append(
            format_call(atom.symbol, [writer.types[variable.sort] for variable in logic.get_free_variables(atom)])
        )
    lines += [f"{writer.format_statement(formula)}." for formula in encoder.facts]
    lines += [f"{format_number(value)} {writer.format_statement(clause)}" for value, clause in encoder.weights]
    text = "".join(f"{line}\n" for line in lines)
    try:  # a variable has no type but the one that its use shows, which only reading it can settle
        check_statements(alchemy.read_alchemy(SourceFile(text, "<Markov logic>"), (), (), {}))
    except InputError as error:
        raise _make_export_error(f"this model: {error.message}", next(iter(error.positions), None)) from None
    return text


def _expand_block(fact: Formula) -> Iterator[Formula]:
    """Yield a formula for each row if `fact` is `forall xs: xs in rows -> body`, and otherwise `fact`."""
    match fact:
        case logic.ForAll(variables, logic.Or((logic.Not(logic.Member(listed, rows)), body))) if listed == variables:
            for row in sorted(rows):
                pairs = zip(variables, row, strict=True)
                yield logic.substitute_terms(body, {x: logic.Individual(x.sort, index) for x, index in pairs})
        case _:
            yield fact


def _find_nested_term(formula: Formula) -> logic.Apply | None:
    """Return a function term that is an argument or is compared with another; None if `formula` has a quantifier."""
    nested: list[Term] = []
    for node in logic.walk_tree(formula):
        match node:
            case logic.ForAll() | logic.Exists() | logic.Between():
                return None
            case logic.Atom(_, arguments) | logic.Apply(_, arguments):
                nested += arguments
            case logic.Equal(logic.Apply(), right):
                nested.append(right)
    return next((term for term in nested if isinstance(term, logic.Apply)), None)


def _make_export_error(description: str, position: Position | None = None) -> InputError:
    return InputError(f"Markov logic cannot say {description}", position, "write the model to a .kb file")


class _MlnWriter:
    """Alchemy has one namespace for types, predicates, constants and variables."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        for name in vocabulary.symbols:
            if not _IDENTIFIER.fullmatch(name) or _RESERVED.fullmatch(name):
                raise _make_export_error(f"the name {name!r}, which is no ASCII identifier or is reserved in Alchemy")
        self.taken = {*vocabulary.symbols, *(name for sort in vocabulary.sorts.values() for name in sort.names)}
        self.types = {sort: self._name_type(sort) for sort in vocabulary.sorts}
        self.constants = {name: self._build_constants(sort) for name, sort in vocabulary.sorts.items()}
        self._names: dict[Variable, str] = {}
        self._position: Position | None = None

    def _name_type(self, sort: str) -> str:
        stem = sort[0].lower() + sort[1:] if re.fullmatch(r"[A-Za-z]\w*", sort, re.ASCII) else "type"
        names = iter_numbered_names(f"{stem}_", self.taken, [stem])
        name = next(name for name in names if not _RESERVED.fullmatch(name))
        self.taken.add(name)
        return name

    def _build_constants(self, sort: Sort) -> list[str]:
        """Empty for a type that is written as a range."""
        limit = _MAX_LISTED if sort.names else _MAX_RANGE
        if sort.size > max(limit, len(sort.names)):
            kind = "with" if sort.names else "without"
            raise _make_export_error(
                f"the domain {sort.name} of size {sort.size:,}: {kind} named members, the limit is {limit:,}"
            )
        if not sort.names and sort.size > _MAX_INVENTED_NAMES:
            return []
        # Alchemy takes bare integers only in a type that has nothing else.
        if len(sort.names) == sort.size and all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", text) for text in sort.names):
            return list(sort.names)
        constants = []
        for text in sort.names:
            if '"' in text or "\\" in text or not text.isprintable():
                raise _make_export_error(f"the name {text!r}, which has a quote, a backslash or a control character")
            is_plain = re.fullmatch(r"[A-Z]\w*", text, re.ASCII) and not _RESERVED.fullmatch(text)
            constants.append(text if is_plain and text not in self.vocabulary.symbols else f'"{text}"')
        invented = iter_numbered_names("Unnamed", self.taken)
        constants += itertools.islice(invented, sort.size - len(constants))
        self.taken.update(constants)
        return constants

    def format_declarations(self) -> list[str]:
        lines = []
        for name, sort in self.vocabulary.sorts.items():
            lines.append(f"{self.types[name]} = {{{', '.join(self.constants[name]) or f'1, ..., {sort.size}'}}}")
        for symbol in self.vocabulary.symbols.values():
            value = [f"{self.types[symbol.result]}!"] if symbol.result else []
            lines.append(format_call(symbol.name, [*(self.types[sort] for sort in symbol.arguments), *value]))
        return lines

    def simplify_formula(self, formula: Formula, position: Position | None) -> Formula:
        """The formula without functions, counts or tables of rows."""
        self._position = position
        return self._simplify_node(formula)

    def unnest_count(self, count: logic.Count) -> logic.Count:
        """Rewrite `count[x](p(f(x)))` as `count[x, y](f(x) = y and p(y))`, which needs no auxiliary predicate."""
        if (term := _find_nested_term(count.body)) is None:
            return count
        value, equation, body = self._bind_term(count.body, term, count.variables)
        return self.unnest_count(logic.Count((*count.variables, value), logic.make_and((equation, body))))

    def _simplify_node(self, formula: Formula) -> Formula:
        if (term := _find_nested_term(formula)) is not None:
            variable, equation, body = self._bind_term(formula, term, logic.get_free_variables(formula))
            return self._simplify_node(logic.make_forall((variable,), logic.make_implies(equation, body)))
        match formula:
            case logic.Equal(logic.Apply(symbol, arguments), value) | logic.Equal(
                value, logic.Apply(symbol, arguments)
            ):
                return self._simplify_node(logic.Atom(symbol, (*arguments, value)))
            case logic.Not(logic.Member(arguments, rows)):
                return self._simplify_node(
                    logic.make_and(logic.make_not(self._match_row(arguments, row)) for row in sorted(rows))
                )
            case logic.Member(arguments, rows):
                return self._simplify_node(self._expand_rows(arguments, rows))
            case logic.Between(((1, count),), None | 0 | 1 as low, None | 0 | 1 as high):
                return self._simplify_node(_count_to_quantifiers(count, low, high))
            case logic.Between():
                text = unparse_node(to_syntax(self.vocabulary, formula))[:120]
                raise _make_export_error(f"counts and sums, as in {text}", self._position)
        return logic.map_subformulas(formula, self._simplify_node)

    def _bind_term(
        self, formula: Formula, term: logic.Apply, variables: Sequence[Variable]
    ) -> tuple[Variable, Formula, Formula]:
        """Return a variable outside `variables`, its equation with `term`, and `formula` with it in place of `term`."""
        name = extend_name("value", {variable.name for variable in variables})
        value = Variable(name, self.vocabulary.get_sort(term).name)
        return value, logic.make_equal(term, value), logic.substitute_terms(formula, {term: value})

    def _match_row(self, arguments: Sequence[Term], row: tuple[int, ...]) -> Formula:
        return make_one_of(tuple(arguments), [self.vocabulary.get_sort(x).name for x in arguments], frozenset([row]))

    def _expand_rows(self, arguments: Sequence[Term], rows: RowSet) -> Formula:
        """Membership in the rows, argument by argument: a disjunction of the rows has an exponential CNF."""
        if not arguments:
            return logic.TRUE
        cases = {
            self._match_row(arguments[:1], (head,)): self._expand_rows(arguments[1:], tails)
            for head, tails in logic.split_rows(rows).items()
        }
        return logic.make_and((logic.make_or(cases), *itertools.starmap(logic.make_implies, cases.items())))

    def format_statement(self, formula: Formula) -> str:
        """A clause, or a formula with no quantifier."""
        self._names = {}
        if (clause := match_clause(formula)) is None:
            return self._format_formula(formula)
        variables, literals = clause
        text = self._format_formula(logic.make_or(literals))
        return f"EXIST {', '.join(map(self._format_term, variables))} ({text})" if variables else text

    def _format_term(self, term: Term) -> str:
        if isinstance(term, Variable):
            unused = (name for name in iter_numbered_names("x", self.taken) if name not in self._names.values())
            return self._names.setdefault(term, next(unused))
        assert isinstance(term, logic.Individual)
        return constants[term.index] if (constants := self.constants[term.sort]) else str(term.index + 1)

    def _format_operand(self, formula: Formula) -> str:
        """In brackets, so that no dialect's precedence matters."""
        text = self._format_formula(formula)
        return text if isinstance(formula, logic.Atom | logic.Not) else f"({text})"

    def _format_formula(self, formula: Formula) -> str:
        match formula:
            case logic.Atom(symbol, arguments):
                return format_call(symbol, [*map(self._format_term, arguments)])
            case logic.Equal(left, right):
                left, right = (left, right) if isinstance(left, Variable) else (right, left)
                return f"{self._format_term(left)} = {self._format_term(right)}"
            case logic.Not(body):
                return f"!{self._format_operand(body)}"
            case logic.And(parts) | logic.Or(parts):
                return (" ^ " if isinstance(formula, logic.And) else " v ").join(map(self._format_operand, parts))
            case logic.Iff(left, right):
                return f"{self._format_operand(left)} <=> {self._format_operand(right)}"
        raise _make_export_error("a fact that is false in every world")


def _count_to_quantifiers(count: logic.Count, low: int | None, high: int | None) -> Formula:
    """Bounds of 0 and 1 on a count, which quantifiers can say."""
    some = logic.make_exists(count.variables, count.body)
    twin = rename_apart(count, count)
    both = logic.make_and((count.body, twin.body))
    same = logic.make_and(map(logic.make_equal, count.variables, twin.variables, strict=True))
    upper_bounds = {
        None: logic.TRUE,
        0: logic.make_not(some),
        1: logic.make_forall(count.variables + twin.variables, logic.make_implies(both, same)),
    }
    return logic.make_and((some if low else logic.TRUE, upper_bounds[high]))
