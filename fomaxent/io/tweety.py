"""TweetyProject's probabilistic conditionals (`.rpcl` and `.pcl`), under the aggregating reading."""

from collections.abc import Sequence

import lark

from fomaxent.core.errors import InputError
from fomaxent.io import formulas
from fomaxent.io.source import SourceFile
from fomaxent.language import syntax
from fomaxent.language.declarations import make_individual
from fomaxent.language.syntax import Statement

_HINTS = {
    "rpcl": "a line is a sort, Animal = {a, b}; a predicate, type(bird(Animal)); or a conditional, "
    "(flies(X) | bird(X) && !penguin(X))[0.9]",
    "pcl": "each line is a conditional, such as (flies | bird && !penguin)[0.9]",
}
_UNSUPPORTED = (
    (r"^\s*type\s*\(\s*\w+\s*=", "functions"),
    (r"(<=>|(?<!<)=>|\^\^)[^()|]*\1", "chains of =>, <=> or ^^ without brackets"),
)


def read_tweety(source: SourceFile, start: str) -> list[Statement]:
    """`start` is "rpcl" or "pcl"."""
    tree = source.parse_tree(source.strip_comments(), "tweety", start, _HINTS[start], _UNSUPPORTED)
    reader = _TweetyReader(source, declares=start == "rpcl")
    domains: list[Statement] = []
    beliefs: list[Statement] = []
    for line in tree.children:
        assert isinstance(line, lark.Tree)
        position = source.get_position(line)
        name, *rest = line.children
        if line.data == "sort":
            reader.constants.update(map(str, rest))
            names = tuple(make_individual(str(constant), source.get_position(constant)) for constant in rest)
            domains.append(syntax.Domain(str(name), None, names, position=position))
        elif line.data == "predicate":
            if name in reader.predicates:
                raise InputError(f"the predicate {name} is declared twice", position, "keep one line")
            reader.predicates[str(name)] = (tuple(map(str, rest)), position)
        else:
            *sides, number = line.children
            body, *given = reader.translate_parts(*sides)
            left = syntax.Probability(body, given[0] if given else None, position=position)
            right = source.make_number(number)
            beliefs.append(
                syntax.BeliefStatement(syntax.Compare("=", left, right, position=position), position=position)
            )
    return [*domains, *formulas.make_declarations(reader.predicates), *beliefs]


class _TweetyReader(formulas.FormulaTranslator):
    def __init__(self, source: SourceFile, declares: bool) -> None:
        super().__init__(source)
        self.declares = declares
        self.constants: set[str] = set()

    def is_variable(self, term: lark.Token) -> bool:
        return term[0].isupper() and term not in self.constants

    def register_atom(self, predicate: lark.Token, terms: Sequence[lark.Token]) -> None:
        if not self.declares:
            self.predicates.setdefault(str(predicate), ((), self.source.get_position(predicate)))
        super().register_atom(predicate, terms)
        for term in terms:
            if not self.is_variable(term) and term not in self.constants:
                fix = "list it in its sort, above this line; a variable starts with a capital"
                raise self.source.make_error_at(term, f"the constant {term} is not declared", fix)
