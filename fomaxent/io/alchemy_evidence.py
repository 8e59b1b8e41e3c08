"""The `.db` evidence of a Markov logic program, as facts and as the closure of its predicates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fomaxent.core.errors import InputError, Position
from fomaxent.core.spelling import suggest_fix
from fomaxent.io import formulas
from fomaxent.io.alchemy_program import ProgramReader
from fomaxent.io.database import DATABASE_HINT, Database, Row
from fomaxent.language import parse_query, syntax
from fomaxent.language.closed_world import find_references
from fomaxent.language.declarations import make_individual
from fomaxent.language.fact_blocks import LiteralRows, make_fact_statements
from fomaxent.language.syntax import Expression, Statement


def _encode_rows(predicate: str, value: bool, rows: Sequence[Row]) -> syntax.LiteralBlock:
    indices: dict[str, int] = {}
    codes = np.array([indices.setdefault(name, len(indices)) for row in rows for name in row], np.int64)
    return syntax.LiteralBlock(
        predicate, value, (tuple(indices),) * len(rows[0]), codes.reshape(len(rows), len(rows[0]))
    )


class EvidenceReader:
    def __init__(self, program: ProgramReader) -> None:
        self._program = program
        self.stated: dict[str, Position] = {}  # the predicates in the evidence, and where each first occurs
        self.rows: dict[tuple[str, str], dict[Row, None]] = {}  # by predicate and by "", "!" or "?"

    def read_database(self, database: Database) -> list[Statement]:
        for declaration in database.types:
            self._program.types.declare_type(database.source, declaration)
        groups: dict[tuple[str, str], tuple[list[int], list[Row]]] = defaultdict(lambda: ([], []))
        for line, sign, name, terms in database.literals:
            if name not in self.stated:
                self.stated[name] = database.get_position(line)
            sorts = self._get_sorts(name, self.stated[name])
            if len(sorts) != len(terms):
                message = f"{name} is declared as {name}({', '.join(sorts)})"
                raise InputError(message, database.get_position(line), DATABASE_HINT)
            for index, term in enumerate(terms):
                if term[0] == '"':
                    term = terms[index] = term[1:-1]
                elif term[0].islower() and not self._program.types.is_pracmln:
                    fix = f'start a constant with a capital, or write "{term}"'
                    raise InputError(f"{term} is a variable", database.get_position(line), fix)
                self._program.types.constants[sorts[index]][term] = None
            lines, rows = groups[name, sign]
            lines.append(line)
            rows.append(tuple(terms))
        for key, (_, rows) in groups.items():
            self.rows.setdefault(key, {}).update(dict.fromkeys(rows))
        return make_fact_statements(
            LiteralRows(_encode_rows(name, not sign, rows), lines, database.get_position)
            for (name, sign), (lines, rows) in groups.items()
            if sign != "?"
        )

    def _get_sorts(self, predicate: str, position: Position | None) -> Row:
        if predicate not in self._program.predicates:
            fix = suggest_fix(predicate, self._program.predicates, f"declare it in {self._program.source.file}")
            raise InputError(f"{self._program.source.file} declares no predicate {predicate}", position, fix)
        return self._program.predicates[predicate][0]

    def _get_listed_rows(self, predicate: str) -> frozenset[Row]:
        return frozenset(row for sign in ("", "!", "?") for row in self.rows.get((predicate, sign), ()))

    def select_default_closed(
        self, open_world: Collection[str], closed_world: Collection[str], queries: Iterable[str]
    ) -> set[str]:
        """The predicates that only Alchemy's default closes: the evidence mentions them, and no query opens them."""
        for name in (*open_world, *closed_world):
            self._get_sorts(name, None)
            if name in open_world and name in closed_world:
                raise InputError(f"the predicate {name} is named as both open and closed", fix="remove one of the two")
        if not any(dialect.closes_evidence for dialect in self._program.candidates):
            return set()
        closed = self.stated.keys() - {*open_world, *closed_world, *self._program.blocked, *self._program.starred}
        for text in queries:
            with suppress(InputError):  # reported when the query is asked
                for node, is_condition in find_references(parse_query(text)):
                    assert isinstance(node, syntax.Name)
                    if node.text in closed and (not is_condition or self._is_unlisted(node)):
                        closed.remove(node.text)
        return closed

    def _is_unlisted(self, atom: syntax.Name) -> bool:
        """Whether the atom is ground, and absent from the evidence."""
        row = tuple(str(x.value) if isinstance(x, syntax.Number) else getattr(x, "text", "") for x in atom.arguments)
        pairs = zip(row, self._program.predicates[atom.text][0], strict=False)
        is_ground = all(name in self._program.types.get_members(sort)[1] for name, sort in pairs)
        return is_ground and row not in self._get_listed_rows(atom.text)

    def declare_predicates(self, default_closed: Collection[str]) -> list[Statement]:
        statements: list[Statement] = []
        for line in formulas.make_declarations(self._program.predicates):
            (symbol,) = line.symbols
            if symbol.name in default_closed:
                symbol = replace(symbol, evidence_rows=self._get_listed_rows(symbol.name))
            statements.append(replace(line, symbols=(symbol,)))
        return statements

    def build_closures(self, closed: Collection[str]) -> list[Statement]:
        """An atom of a `closed` predicate is false unless the evidence lists it as true or unknown."""
        statements: list[Statement] = []
        for name in dict.fromkeys((*self.stated, *self._program.predicates)):
            if name not in closed:
                continue
            position = self.stated.get(name, self._program.predicates[name][1])
            if (name, "?") in self.rows:
                statements.append(
                    syntax.FactStatement(
                        self._restrict_to_rows(name, [*self.rows.get((name, ""), ()), *self.rows[name, "?"]]),
                        position=position,
                    )
                )
            else:
                statements.append(syntax.Closed((syntax.DeclaredSymbol(name, position=position),), position=position))
        return statements

    def _restrict_to_rows(self, predicate: str, rows: Sequence[Row]) -> Expression:
        """No atom of the predicate is true outside these rows."""
        variables, atom = self._program.make_generic_atom(predicate)
        cases = [
            syntax.make_conjunction(
                [syntax.Compare("=", v, make_individual(name)) for v, name in zip(atom.arguments, row, strict=True)]
            )
            for row in rows
        ]
        return formulas.make_forall(variables, syntax.Implies(atom, syntax.make_disjunction(cases)))
