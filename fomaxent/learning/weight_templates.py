"""Templates of weights, in `.mln` or `.kb` text: the statements to ground, and the text with learned weights."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from fomaxent.core.errors import InputError, IntractableError
from fomaxent.io import alchemy, dialects
from fomaxent.io.source import SourceFile, Tree, get_subtrees, get_tokens, walk_tree
from fomaxent.language import CheckedBase, syntax, unparse_node
from fomaxent.learning.template import find_placeholders, replace_statements
from fomaxent.learning.template_signature import DUMMY_SIZE, select_statements
from fomaxent.learning.world_data import WorldData

MAX_WEIGHTS = 100_000
_TERM = re.compile(r'"[^"\n]*"|\+?\??[^\W\d][\w\'-]*+(?!\s*\()')


@dataclass(frozen=True)
class WeightTemplate:
    """`statements` give each weight to learn the value 1, divided among its clauses if the dialect says so."""

    statements: Sequence[syntax.Statement]
    open_sorts: Sequence[str]  # those whose individuals the data gives
    formulas: Mapping[int, str]  # of the weights to learn, by line
    format_text: Callable[[Sequence[str], str], str]  # from those weights and a comment, to the learned file


def read_kb_template(base: CheckedBase, text: str) -> WeightTemplate:
    """Return the template of `base`, whose `weight ?:` lines are to be learned."""
    learned: dict[int, syntax.WeightStatement] = {}
    for index, statement in enumerate(base.statements):
        if isinstance(statement, syntax.WeightStatement) and isinstance(statement.value, syntax.Placeholder):
            learned[index] = statement
        elif find_placeholders(statement) or isinstance(
            statement, syntax.BeliefStatement | syntax.Cause | syntax.PropensityStatement | syntax.Independent
        ):
            message = "weights are learned beside facts and other weights only, since this line would change the model"
            raise InputError(message, statement.position, "add it to the learned base instead")
    statements, open_sorts = select_statements(base)
    one = syntax.Number(Fraction(1))

    def format_text(weights: Sequence[str], comment: str) -> str:
        pairs = zip(learned.items(), weights, strict=True)
        lines = {index: [f"weight {weight}: {unparse_node(each.body)}"] for (index, each), weight in pairs}
        return f"# {comment}\n{replace_statements(text, base.statements, lines)}"

    return WeightTemplate(
        [
            replace(x, value=one) if isinstance(x, syntax.WeightStatement) and find_placeholders(x) else x
            for x in statements
        ],
        open_sorts,
        {each.position.line: unparse_node(each.body) for each in learned.values() if each.position},
        format_text,
    )


def read_mln_template(source: SourceFile, worlds: Sequence[WorldData], dialect: str | None) -> WeightTemplate:
    """Return the template of a Markov logic file. As in Alchemy, every formula that is not hard gets a new weight.

    A formula with a `+` variable is written out for each of that variable's constants in `worlds`.
    """
    code, lines = source.strip_comments().split("\n"), list(source.lines)
    types: dict[str, list[str]] = {}  # of each predicate's arguments
    constants: defaultdict[str, dict[str, None]] = defaultdict(dict)
    rules: list[Tree] = []
    for line in get_subtrees(alchemy.parse_program(source)):
        atoms = [get_tokens(node) for node in walk_tree(line) if node.data == "atom"]
        if line.data == "listed":
            name, *members = get_tokens(line)
            constants[name] |= dict.fromkeys(member.strip('"') for member in members)
        elif line.data in ("bare", "starred") and len(atoms) == 1 and atoms[0][0] not in types:
            types[atoms[0][0]] = [argument.rstrip("! \t") for argument in atoms[0][1:]]
        elif line.data in ("bare", "soft"):
            rules.append(line)
    for world in worlds:
        for _, predicate, terms, _ in world.literals:
            for sort, term in zip(types.get(predicate, ()), terms, strict=False):
                constants[sort][term] = None

    # Each piece is a line of the output; a rule's is split where its weight goes.
    pieces: list[list[tuple[str, ...]]] = [[(line,)] for line in lines]
    for rule in rules:
        tokens = [token for node in walk_tree(rule) for token in get_tokens(node)]
        first, last = (select(token.line or 1 for token in tokens) - 1 for select in (min, max))
        start = len(code[first]) - len(code[first].lstrip())
        end = start + (len(get_tokens(rule)[0]) if rule.data == "soft" else 0)
        pieces[first] = [(lines[first][:start], lines[first][end:].lstrip())]
        if marked := _find_marked_variables(rule, types):
            formula = " ".join(" ".join([code[first][end:], *code[first + 1 : last + 1]]).split())
            if (count := math.prod(len(constants[sort]) for sort in marked.values())) > MAX_WEIGHTS or not count:
                message = f"the + variables of this formula give {count:,} weights; there must be 1 to {MAX_WEIGHTS:,}"
                raise IntractableError(message, source.get_position(rule))
            choices = itertools.product(*(constants[sort] for sort in marked.values()))
            instances = [_substitute_constants(formula, dict(zip(marked, row, strict=True))) for row in choices]
            pieces[first : last + 1] = [[("", instance) for instance in instances], *[[]] * (last - first)]
    output = list(itertools.chain(*pieces))
    formulas = {number: piece[1].partition("//")[0].strip() for number, piece in enumerate(output, 1) if piece[1:]}

    def join_lines(weights: Sequence[str]) -> str:
        remaining = iter(weights)
        return "\n".join(f"{piece[0]}{next(remaining)}  {piece[1]}" if piece[1:] else piece[0] for piece in output)

    def read_statements(name: str | None) -> list[syntax.Statement]:
        weighted = SourceFile(join_lines(["1"] * len(formulas)), source.file)
        return alchemy.read_alchemy(weighted, (), (), {None: DUMMY_SIZE}, dialect=name)

    try:
        statements = read_statements(dialect)
    except InputError as error:
        if dialect is not None or "--dialect" not in (error.fix or ""):
            raise
        statements = read_statements(dialect := dialects.FORCLIFT.name)  # any reading will do if the output states it

    def format_text(weights: Sequence[str], comment: str) -> str:
        header = f"// Read it with --dialect {dialect}.\n" if dialect else ""
        header = f"{dialects.WHOLE_FORMULA_HEADER}\n" if dialect == dialects.FORCLIFT.name else header
        return f"// {comment}\n{header}{join_lines(weights).rstrip()}\n"

    domains = [each for each in statements if isinstance(each, syntax.Domain) and not isinstance(each.size, range)]
    # A type with a stated size has as many individuals in each world.
    open_sorts = [str(each.name) for each in domains if each.size in (None, 1)]
    kept = [each for each in statements if not isinstance(each, syntax.Closed)]
    return WeightTemplate(kept, open_sorts, formulas, format_text)


def _find_marked_variables(rule: Tree, types: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the type of each variable of `rule` that is marked with `+`."""
    atoms = (get_tokens(node) for node in walk_tree(rule) if node.data == "atom")
    typed = (pair for name, *terms in atoms for pair in zip(terms, types.get(name, ()), strict=False))
    return {term[1:]: sort for term, sort in typed if term[0] == "+"}


def _substitute_constants(formula: str, values: Mapping[str, str]) -> str:
    def replace_term(match: re.Match[str]) -> str:
        if (name := values.get(match[0].removeprefix("+"))) is None:
            return match[0]
        return name if re.fullmatch(r"[A-Z0-9]\w*", name) else f'"{name}"'

    return _TERM.sub(replace_term, formula)
