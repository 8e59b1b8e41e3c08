"""The cell tables, solvers and priors that the queries of one knowledge base share."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from fomaxent.core import logic
from fomaxent.core.bit_arrays import to_flags
from fomaxent.core.errors import Position
from fomaxent.core.logic import Atom, Formula, Individual
from fomaxent.core.problem import ProblemStatement, Vocabulary
from fomaxent.core.world_space import Floats
from fomaxent.engines.limit.cell_formulas import InSet
from fomaxent.engines.limit.cells import CellTable, make_trivial_cells
from fomaxent.engines.limit.count_polynomials import CountPolynomial
from fomaxent.engines.limit.denotations import Denotations
from fomaxent.engines.limit.entropy_program import CellPrior, RegionSolver
from fomaxent.engines.limit.factorized_model import FactorizedModel
from fomaxent.engines.limit.quantifier_elimination import QuantifierEliminator
from fomaxent.engines.limit.symbolic_lowering import is_marker


class SolverCache:
    """A cache for one knowledge base. Its beliefs at `uniform_sources` say the same of every individual."""

    def __init__(
        self, infinite: frozenset[str], solver: str, uniform_sources: Collection[Position | None] = ()
    ) -> None:
        self.infinite, self._solver, self.uniform_sources = infinite, solver, uniform_sources
        self.mixture_starts: dict[Hashable, dict[Hashable, Floats]] = {}
        self._built: dict[Hashable, tuple[CellTable, RegionSolver]] = {}
        self._priors: dict[Hashable, CellPrior] = {}
        self._factorized: dict[tuple[ProblemStatement, ...], FactorizedModel] = {}

    @property
    def used_cvxpy(self) -> bool:
        return any(solver.used_cvxpy for _, solver in self._built.values())

    def get_cells(
        self, names: Denotations, nodes: Sequence[logic.Node], facts: Sequence[Formula]
    ) -> tuple[CellTable, RegionSolver]:
        """Return the cell table for `nodes` and its solver. Unary universal `facts` filter the table as it grows."""
        filters = [(fact, set(names.list_attributes(fact))) for fact in facts if _is_unary_universal(names, fact)]
        attributes = tuple(dict.fromkeys(a for node in (*dict(filters), *nodes) for a in names.list_attributes(node)))
        key = (attributes, names.rare, tuple(dict(filters)))
        if key not in self._built:
            cells = make_trivial_cells(sorted(self.infinite))
            for count, attribute in enumerate(attributes, 1):
                cells = cells.add_attribute(attribute, names.vocabulary.count_values(attribute.symbol))
                for fact, needed in filters:
                    if attribute in needed and needed.issubset(attributes[:count]):
                        cells = _filter_cells(names, cells, fact)
            is_first = self._solver != "auto" or not self.used_cvxpy
            solver = RegionSolver(
                cells.size,
                list(cells.mask_by_sort.values()),
                self._solver if is_first else "newton",
                cells.count_true_predicates(names.rare),
            )
            self._built[key] = cells, solver
        return self._built[key]

    def get_factorized(self, vocabulary: Vocabulary, statements: tuple[ProblemStatement, ...]) -> FactorizedModel:
        if statements not in self._factorized:
            self._factorized[statements] = FactorizedModel(vocabulary, self.infinite, statements)
        return self._factorized[statements]

    def get_prior(self, cells: CellTable, weights: CountPolynomial) -> CellPrior:
        terms = tuple((term.masks[0], coefficient) for term, coefficient in weights.items())
        if (cells, terms) not in self._priors:
            prior = CellPrior.make_uniform(cells.size)
            for mask, coefficient in terms:
                prior = prior.add_values(to_flags(mask, cells.size), (0, coefficient))
            self._priors[cells, terms] = prior
        return self._priors[cells, terms]


def _is_unary_universal(names: Denotations, fact: Formula) -> bool:
    if not isinstance(fact, logic.ForAll) or [v.sort in names.infinite for v in fact.variables] != [True]:
        return False
    plain = (logic.Not, logic.And, logic.Or, logic.Iff, logic.Variable)
    return all(
        isinstance(x, plain)
        or (isinstance(x, Atom) and (is_marker(x.symbol) or fact.variables[0] in x.arguments))
        or (isinstance(x, Individual) and x.sort not in names.infinite)
        for x in logic.walk_tree(fact.body)
    )


def _filter_cells(names: Denotations, cells: CellTable, fact: Formula) -> CellTable:
    assert isinstance(fact, logic.ForAll)
    (variable,) = fact.variables
    allowed = QuantifierEliminator(names, cells).translate_formula(fact.body, {variable: variable})
    if not isinstance(allowed, InSet):
        return cells
    table, start = cells.tables[variable.sort], cells.starts[variable.sort]
    kept = to_flags(allowed.mask, cells.size)[start : start + len(table)]
    return replace(cells, tables={**cells.tables, variable.sort: table[kept]})
