"""The grounded facts as DIMACS CNF, with one model for each possible world."""

import itertools
from collections.abc import Iterator

from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import IntractableError
from fomaxent.core.problem import Problem, Vocabulary
from fomaxent.core.world_space import build_counting_problem
from fomaxent.grounding.circuit import BooleanCircuit, Entry
from fomaxent.grounding.cnf import Cnf
from fomaxent.grounding.gates import FALSE_LITERAL, TRUE_LITERAL
from fomaxent.grounding.grounding import ground_problem
from fomaxent.language.printer import format_call, format_name

MAX_ATOMS = 2_000_000


def format_dimacs(problem: Problem) -> str:
    """Return the CNF. Its first variables are the atoms and function values, named in comments; they determine the
    rest.
    """
    vocabulary = problem.vocabulary
    size = sum(vocabulary.count_entries(name) * len(_get_values(vocabulary, name)) for name in vocabulary.symbols)
    if size > MAX_ATOMS:
        raise IntractableError(
            f"the base has over {MAX_ATOMS:,} ground atoms, the limit for DIMACS", fix="lower --size"
        )
    grounding = ground_problem(build_counting_problem(Problem(vocabulary, problem.facts)))
    cnf = Cnf(grounding)

    comments: list[str] = []
    links: list[list[int]] = []
    numbers = {TRUE_LITERAL: size + 1}  # of the CNF's own variables, as signed literals
    for number, (entry, value) in enumerate(_enumerate_atoms(vocabulary), 1):
        comments.append(f"c {number} {_format_atom(vocabulary, entry, value)}")
        literal = (
            FALSE_LITERAL if FALSE_LITERAL in grounding.facts else _get_literal(cnf, grounding.circuit, entry, value)
        )
        sign = 1 if literal > 0 else -1
        if abs(literal) == TRUE_LITERAL:
            links.append([sign * number])
        elif abs(literal) in numbers:  # the other value of a function that has two
            links += [[-number, sign * numbers[abs(literal)]], [number, -sign * numbers[abs(literal)]]]
        else:
            numbers[abs(literal)] = sign * number
    auxiliaries = [variable for variable in range(1, cnf.variable_count + 1) if variable not in numbers]
    numbers.update(zip(auxiliaries, itertools.count(size + 2)))
    clauses = links + [[numbers[x] if x > 0 else -numbers[-x] for x in clause] for clause in cnf.clauses]
    header = f"p cnf {size + 1 + len(auxiliaries)} {len(clauses)}"
    return "\n".join([*comments, header, *(" ".join(map(str, (*clause, 0))) for clause in clauses)]) + "\n"


def _get_values(vocabulary: Vocabulary, symbol: str) -> range:
    return range(vocabulary.count_values(symbol)) if vocabulary.symbols[symbol].result else range(1, 2)


def _enumerate_atoms(vocabulary: Vocabulary) -> Iterator[tuple[Entry, int]]:
    for name in vocabulary.symbols:
        for row in itertools.product(*map(range, vocabulary.get_shape(name))):
            check_deadline()
            yield from (((name, row), value) for value in _get_values(vocabulary, name))


def _get_literal(cnf: Cnf, circuit: BooleanCircuit, entry: Entry, value: int) -> int:
    variable = circuit.get_variable(entry)
    if variable is None:
        return TRUE_LITERAL if value in circuit.get_values(entry) else FALSE_LITERAL
    return cnf.encode_value(variable, value)


def _format_atom(vocabulary: Vocabulary, entry: Entry, value: int) -> str:
    def format_individual(sort: str, index: int) -> str:
        label = vocabulary.sorts[sort].get_label(index)
        is_unnamed = index >= len(vocabulary.sorts[sort].names)
        return label if is_unnamed or label.removeprefix("-").isdecimal() else format_name(label)

    symbol = vocabulary.symbols[entry[0]]
    term = format_call(format_name(symbol.name), map(format_individual, symbol.arguments, entry[1], strict=True))
    return f"{term} = {format_individual(symbol.result, value)}" if symbol.result else term
