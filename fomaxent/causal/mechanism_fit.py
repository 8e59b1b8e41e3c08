"""Fits the mechanisms of the effects that share beliefs, given the distribution of their causes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import starmap
from typing import NamedTuple

import numpy as np

from fomaxent.causal.graph import CausalGraph
from fomaxent.causal.mechanism import Mechanism
from fomaxent.causal.ownership import EffectConstraint, EffectStatements
from fomaxent.causal.rows import LogRow, fit_row, normalize_row, normalize_rows, to_log_array
from fomaxent.causal.solver import ConditionalProblem, InfeasibleError, fit_rows
from fomaxent.causal.table import EffectTable, RowVector
from fomaxent.core import logic
from fomaxent.core.errors import DeclinedError, InconsistentError, InputError, IntractableError, Position
from fomaxent.core.logic import Individual, Item
from fomaxent.core.union_find import find_components
from fomaxent.language import syntax as s
from fomaxent.language import unparse_node
from fomaxent.lowering.syntax_conversion import to_resolved, to_syntax

_MAX_COEFFICIENTS = 20_000_000  # beliefs times cells, in one fit


class TableRow(NamedTuple):
    effect: Item
    number: int
    log_prior: LogRow
    beliefs: tuple[tuple[EffectConstraint, RowVector], ...]


class UnmetBeliefsError(Exception):
    """The beliefs at `positions` cannot be met with the distribution of the causes of `effect` held fixed."""

    def __init__(self, effect: Item, positions: Iterable[Position | None]) -> None:
        super().__init__(effect)
        self.effect, self.positions = effect, sorted(set(filter(None, positions)))


class MechanismFit:
    """The joint fit of the effects in `statements`. `has_full_support` says that every case of the causes occurs."""

    def __init__(self, graph: CausalGraph, statements: Mapping[Item, EffectStatements], has_full_support: bool) -> None:
        self._graph, self._statements = graph, statements
        self.tables = {x: EffectTable(graph, x, stated, not has_full_support) for x, stated in statements.items()}
        self._orbits = {effect: graph.build_orbit(effect) for effect in statements}
        self.rows = [row for table in self.tables.values() for row in _list_rows(table)]
        self.constraints = list(dict.fromkeys(c for stated in statements.values() for c in stated.constraints))
        self._row_beliefs = {c for c in self.constraints if self._is_row_belief(c)}
        self._components = _group_rows([row for row in self.rows if row.beliefs])
        is_support_known = has_full_support and not any(table.has_derived_axes for table in self.tables.values())
        self.needs_causes = (
            not all(map(_has_value, self.rows))
            or any(len(component) > 1 for component in self._components)
            or any(c.constant for c in self.constraints)
            or not (is_support_known or len(self._row_beliefs) == len(self.constraints))
        )

    def _is_row_belief(self, constraint: EffectConstraint) -> bool:
        """Return whether the condition of `constraint` fixes every direct cause."""
        tables = [self.tables[effect] for effect in constraint.terms]
        return constraint.source.condition is not None and all(
            (table.is_complete or table.has_derived_axes) and len(table.coefficients[constraint]) <= 1
            for table in tables
        )

    def list_queries(self) -> list[s.Expression]:
        """Return the means whose values `fit_mechanisms` needs: those of `rows`, then the constraints' constants."""
        constants = [s.Add(tuple(starmap(self._build_term_query, c.constant))) for c in self.constraints if c.constant]
        return [*map(self.build_row_query, self.rows), *constants]

    def _build_term_query(self, coefficient: Fraction, count: logic.Count) -> s.Expression:
        """Return the term's mean through a probability, which is finite on an infinite domain too."""
        scale = s.Number(coefficient * self._graph.vocabulary.count_tuples(count.variables))
        return s.Multiply((scale, s.Probability(to_resolved(count.body), None, count.variables)))

    def build_row_query(self, row: TableRow) -> s.Probability:
        formula, orbit = self.tables[row.effect].build_row_formula(row.number), self._orbits[row.effect]
        sorts = self._graph.signature.sorts
        if all(isinstance(x, Individual) and x.index < len(sorts[x.sort].names) for x in orbit.renaming):
            return s.Probability(to_resolved(formula))
        body = logic.substitute_terms(formula, orbit.renaming)
        return s.Probability(to_resolved(body), to_resolved(orbit.guard), orbit.variables)

    def fit_mechanisms(self, answers: Sequence[float]) -> list[Mechanism]:
        """Return the mechanisms. `answers` are the values of `list_queries`."""
        probabilities = answers if self.needs_causes else [1.0] * len(self.rows)
        masses = {id(row): p * self._orbits[row.effect].size for row, p in zip(self.rows, probabilities, strict=False)}
        constants = dict(zip((c for c in self.constraints if c.constant), answers[len(self.rows) :], strict=True))
        fitted: dict[int, LogRow] = {}
        for row in self.rows:
            if not _has_value(row):
                if masses[id(row)]:
                    raise self._make_totality_error(row)
            elif not row.beliefs:
                fitted[id(row)] = normalize_row(row.log_prior)
            elif not masses[id(row)]:
                own = [pair for pair in row.beliefs if pair[0] in self._row_beliefs]
                # An instance of probability 0 adds nothing to a statistic, so a belief of its own takes precedence.
                own = [pair for pair in own if len(pair[0].terms) == 1] or own
                fitted[id(row)] = self._fit_component([[row._replace(beliefs=tuple(own))]], {}, {})[0]
        possible = [row for row in self.rows if row.beliefs and masses[id(row)]]
        for component in _group_rows(possible) if self.needs_causes else self._components:
            for rows, logs in zip(component, self._fit_component(component, masses, constants), strict=True):
                fitted.update((id(row), logs) for row in rows)
        self._check_conditions(possible, fitted, constants)
        return self._build_mechanisms(fitted)

    def _fit_component(
        self,
        classes: Sequence[Sequence[TableRow]],
        masses: Mapping[int, float],
        constants: Mapping[EffectConstraint, float],
    ) -> list[LogRow]:
        """Return the log-probabilities of each class of identical rows."""
        rows = [members[0] for members in classes]
        indices = {c: index for index, c in enumerate(dict.fromkeys(c for row in rows for c, _ in row.beliefs))}
        try:
            if len(rows) == 1 and not any(c in constants for c in indices):
                return [fit_row(rows[0].log_prior, tuple((vector, c.source.equality) for c, vector in rows[0].beliefs))]
            shape = (len(indices), len(rows), len(rows[0].log_prior))
            if math.prod(shape) > _MAX_COEFFICIENTS:
                message = f"this mechanism has {shape[0]:,} linked beliefs over {shape[1] * shape[2]:,} cells"
                raise DeclinedError(f"{message}; the limit on their product is {_MAX_COEFFICIENTS:,}")
            coefficients = np.zeros(shape)
            for index, row in enumerate(rows):
                for constraint, vector in row.beliefs:
                    coefficients[indices[constraint], index] = vector
            problem = ConditionalProblem(
                np.array([math.fsum(masses[id(row)] for row in members) for members in classes]),
                to_log_array([row.log_prior for row in rows]),
                coefficients,
                np.array([constants.get(c, 0.0) for c in indices]),
                np.array([c.source.equality for c in indices]),
            )
            return normalize_rows(fit_rows(problem))
        except InfeasibleError:
            facts = (position for row in rows for _, position in self._statements[row.effect].violations)
            raise UnmetBeliefsError(rows[0].effect, [*(c.source.source for c in indices), *facts]) from None
        except IntractableError as error:
            error.positions = error.positions or tuple(dict.fromkeys(filter(None, (c.source.source for c in indices))))
            raise

    def _check_conditions(
        self, possible: Sequence[TableRow], fitted: Mapping[int, LogRow], constants: Mapping[EffectConstraint, float]
    ) -> None:
        """Check the beliefs none of whose cells has a positive probability."""
        active = {
            constraint
            for row in possible
            for constraint, vector in row.beliefs
            if any(c and log is not None for c, log in zip(vector, fitted[id(row)], strict=True))
        }
        reachable = {constraint for row in possible for constraint, _ in row.beliefs}
        for constraint in self.constraints:
            if constraint in active:
                continue
            source, constant = constraint.source, constants.get(constraint, 0)
            if constant > 1e-12 or (constant < -1e-12 and source.equality):
                raise UnmetBeliefsError(next(iter(constraint.terms)), [source.source])
            is_certain = len({c > 0 for c, _ in source.terms}) == 1 and constraint in reachable
            is_exempt = is_certain or source.instance is not None or constraint in self._row_beliefs
            if source.condition is not None and not is_exempt:
                fix = "a condition of probability 0 must fix every direct cause of the effect"
                raise InconsistentError("the base gives this belief's condition probability 0", source.source, fix)

    def _make_totality_error(self, row: TableRow) -> InputError:
        graph = self._graph
        case = unparse_node(to_syntax(graph.vocabulary, self.tables[row.effect].build_row_formula(row.number)))
        return InputError(
            f"the facts leave the effect `{graph.format_item(row.effect)}` no value where `{case}`, which is possible",
            dict.fromkeys(position for _, position in self._statements[row.effect].violations if position),
            "a fact about an effect cannot restrict its causes: rule that case out by a fact about the causes alone",
        )

    def _build_mechanisms(self, fitted: Mapping[int, LogRow]) -> list[Mechanism]:
        rows: dict[Item, list[tuple[int, LogRow]]] = {effect: [] for effect in self.tables}
        undefined: dict[Item, list[int]] = {effect: [] for effect in self.tables}
        for row in self.rows:
            if (logs := fitted.get(id(row))) is None:
                undefined[row.effect].append(row.number)
            else:
                rows[row.effect].append((row.number, logs))
        return [
            Mechanism(self.tables[x], self._orbits[x], tuple(rows[x]), undefined[x], list(stated.positions))
            for x, stated in self._statements.items()
        ]


def _has_value(row: TableRow) -> bool:
    return any(log is not None for log in row.log_prior)


def _list_rows(table: EffectTable) -> list[TableRow]:
    """Return the rows of `table` that some statement bears on. The others are uniform."""
    beliefs: dict[int, list[tuple[EffectConstraint, RowVector]]] = {
        row: [] for row in (*table.weights, *table.violations)
    }
    for constraint, vectors in table.coefficients.items():
        for number, vector in vectors.items():
            beliefs.setdefault(number, []).append((constraint, vector))
    zeros = (0,) * table.value_count
    rows = []
    for number, pairs in beliefs.items():
        entries = zip(table.weights.get(number, zeros), table.violations.get(number, zeros), strict=True)
        log_prior = tuple(None if violation else Fraction(weight) for weight, violation in entries)
        rows.append(TableRow(table.effect, number, log_prior, tuple(pairs)))
    return rows


def _group_rows(rows: Sequence[TableRow]) -> list[list[list[TableRow]]]:
    """Return the components that beliefs link, each as its classes of identical rows, which have the same optimum."""
    classes: dict[object, list[TableRow]] = {}
    for row in rows:
        classes.setdefault((row.log_prior, row.beliefs), []).append(row)
    return find_components(list(classes.values()), lambda members: [constraint for constraint, _ in members[0].beliefs])
