"""The total weight of the 2-tables between two projected cells, and the classes of cells with equal weights.

The weight is a polynomial r(s, t) in the pair's contributions to the degrees of its two ends. It is factored as base ·
u(s) · v(t) · exp(L(s, t)), where every term of L has both s and t. The base couples the sizes of two classes; u belongs
to the first end's row of the relation; L, which is zero for most relations, couples the two ends' degrees.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fomaxent.core.errors import DeclinedError
from fomaxent.core.logic import FALSE, TRUE, Atom, Formula, Term, iter_leaves, substitute_terms
from fomaxent.core.union_find import find_components
from fomaxent.engines.lifted.cells import Cell
from fomaxent.engines.lifted.circuit import ONE, ZERO
from fomaxent.engines.lifted.fingerprints import FingerprintedCircuit
from fomaxent.engines.lifted.fo2_theory import (
    Fo2Entry,
    Fo2Theory,
    is_unary_atom,
    list_rules,
    make_unary_atom,
    select_patterns,
)
from fomaxent.engines.lifted.power_series import (
    Monomial,
    NodePolynomial,
    compute_log_series,
    divide_monomials,
)
from fomaxent.engines.lifted.propositional_wmc import WmcCompiler
from fomaxent.engines.lifted.simplifier import make_variable

PairTerms = dict[tuple[Monomial, ...], int]  # by what a pair adds to the degrees of x, of y, and to the totals
_OrientedEntry = tuple[Fo2Entry, Formula, int, frozenset[Formula]]  # with its formula, its end and its atoms
_INSEPARABLE_MESSAGE = "counting quantifiers constrain both ends of a relation, and its 2-table weight does not factor"


class InseparableDegreesError(DeclinedError):
    """A pair's contributions to the degrees of its ends and to the totals do not factor."""


@dataclass(frozen=True)
class ProjectedCell:
    """The projection of a cell onto what the binary formulas and degree constraints read."""

    sort: str
    unary_ids: frozenset[int]
    degrees: frozenset[int]  # the indices of the constrained degrees


def project_cell(cell: Cell, tracked_degrees: Iterable[int] = ()) -> ProjectedCell:
    """Return the projection of `cell`, which reads the degrees that it constrains and `tracked_degrees`."""
    degrees = frozenset(tracked_degrees).union(number for number, _, _ in cell.ranges)
    return ProjectedCell(cell.group.sort, cell.unary_ids, degrees)


@dataclass(frozen=True)
class PairWeight:
    """The factored weight base · u(s) · v(t) · exp(L(s, t)) of the 2-tables between two projected cells."""

    base: NodePolynomial  # by what the pair adds to the totals
    row_polynomials: tuple[NodePolynomial, NodePolynomial] | None = None  # u and v
    cross_terms: Mapping[tuple[Monomial, Monomial], int] = field(default_factory=dict)  # L
    factors: Sequence[NodePolynomial] = ()  # of the base, if it has several

    def swap_ends(self) -> PairWeight:
        outward = None if self.row_polynomials is None else (self.row_polynomials[1], self.row_polynomials[0])
        return PairWeight(self.base, outward, {(t, s): node for (s, t), node in self.cross_terms.items()}, self.factors)


def _divide_nodes(circuit: FingerprintedCircuit, numerator: int, denominator: int) -> int:
    """Return the node for `numerator` / `denominator`, with common factors cancelled."""
    powers = circuit.factorize_node(numerator)
    powers.subtract(circuit.factorize_node(denominator))
    return circuit.multiply_powers(powers.items())


class PairWeightCompiler:
    """A compiler of pair weights. `caps` has the largest value needed of each degree, or None if it is unbounded."""

    def __init__(
        self, theory: Fo2Theory, wmc: WmcCompiler, patterns: Sequence[Atom], caps: Sequence[int | None]
    ) -> None:
        self.theory, self.wmc, self.circuit, self.patterns, self.caps = theory, wmc, wmc.circuit, patterns, caps
        self._oriented: dict[tuple[str, str], tuple[list[_OrientedEntry], list[Formula]]] = {}
        self._conditioned: dict[Hashable, tuple[Formula, int]] = {}
        self._true_atoms: dict[tuple[ProjectedCell, int], frozenset[Formula]] = {}
        self._formula_ids: dict[Formula, int] = {}
        self._cache: dict[Hashable, PairWeight] = {}
        self._terms_cache: dict[Hashable, PairTerms] = {}

    def _get_oriented_entries(self, first: str, second: str) -> tuple[list[_OrientedEntry], list[Formula]]:
        """Return the entries and the atoms, for x of sort `first` and y of sort `second`."""
        if (first, second) not in self._oriented:
            swap: dict[Term, Term] = {
                make_variable(0, second): make_variable(1, second),
                make_variable(1, first): make_variable(0, first),
            }
            entries = [(entry, entry.formula, 0) for entry in self.theory.binary_entries.get((first, second), ())]
            entries += [
                (e, substitute_terms(e.formula, swap), 1) for e in self.theory.binary_entries.get((second, first), ())
            ]
            atoms = select_patterns(self.patterns, first, second)
            atoms += [substitute_terms(pattern, swap) for pattern in select_patterns(self.patterns, second, first)]
            self._oriented[first, second] = [(e, f, end, frozenset(iter_leaves(f))) for e, f, end in entries], atoms
        return self._oriented[first, second]

    def _get_true_atoms(self, cell: ProjectedCell, end: int) -> frozenset[Formula]:
        if (atoms := self._true_atoms.get((cell, end))) is None:
            variable = make_variable(end, cell.sort)
            atoms = self._true_atoms[cell, end] = frozenset(make_unary_atom(n, variable) for n in cell.unary_ids)
        return atoms

    def _condition_entries(
        self, one: ProjectedCell, other: ProjectedCell, order_atoms: Mapping[Formula, Formula]
    ) -> tuple[Sequence[tuple[Fo2Entry, Formula, int]], list[Formula], Hashable]:
        """Return the entries for a pair with these projected cells and `order_atoms`, its atoms, and a key."""
        entries, atoms = self._get_oriented_entries(one.sort, other.sort)
        true_atoms = self._get_true_atoms(one, 0) | self._get_true_atoms(other, 1)
        true_atoms |= {atom for atom, truth in order_atoms.items() if truth == TRUE}
        active, formula_ids = [], []
        for index, (entry, formula, end, leaves) in enumerate(entries):
            if entry.role != "degree" or entry.target in (one, other)[end].degrees:
                # An entry reads few of the atoms, so most pairs of cells give a formula that was already simplified.
                if (entry_key := (one.sort, other.sort, index, leaves & true_atoms)) not in self._conditioned:
                    known: dict[Formula, Formula] = {
                        leaf: TRUE if leaf in true_atoms else FALSE
                        for leaf in leaves
                        if leaf in order_atoms or is_unary_atom(leaf)
                    }
                    result = self.wmc.simplifier.substitute_atoms(formula, known)
                    self._conditioned[entry_key] = result, self._formula_ids.setdefault(result, len(self._formula_ids))
                result, formula_id = self._conditioned[entry_key]
                active.append((entry, result, end))
                formula_ids.append(formula_id)
        self.wmc.simplifier.budget.spend_steps(1 + len(entries) // 16)
        key = (one.sort, other.sort, one.degrees, other.degrees, *formula_ids)
        return active, atoms, key

    def compile_terms(
        self, one: ProjectedCell, other: ProjectedCell, order_atoms: Mapping[Formula, Formula]
    ) -> PairTerms:
        active, atoms, key = self._condition_entries(one, other, order_atoms)
        if key not in self._terms_cache:
            self._terms_cache[key] = self._compile_polynomial(active, [x for x in atoms if x not in order_atoms])
        return self._terms_cache[key]

    def compile_pair(self, one: ProjectedCell, other: ProjectedCell) -> PairWeight:
        active, atoms, key = self._condition_entries(one, other, {})
        if key not in self._cache:
            pair = self._factor_polynomial(self._compile_polynomial(active, atoms))
            if len(pair.base) > 2 and pair.row_polynomials is None:
                pair = replace(pair, factors=self._compile_factors(active, atoms))
            self._cache[key] = pair
        return self._cache[key]

    def _compile_factors(
        self, active: Sequence[tuple[Fo2Entry, Formula, int]], atoms: Sequence[Formula]
    ) -> list[NodePolynomial]:
        """Return a polynomial in the totals for each connected component, such as each direction of a relation."""
        if any(entry.role == "degree" for entry, _, _ in active):
            return []
        all_entries = [*active, *((Fo2Entry(atom, "weight", ONE), atom, 0) for atom in atoms)]
        factors = []
        for part in find_components(all_entries, lambda each: self.wmc.get_atoms(each[1])):
            own = list(dict.fromkeys(atom for _, formula, _ in part for atom in self.wmc.get_atoms(formula)))
            factors.append({added: node for (_, _, added), node in self._compile_polynomial(part, own).items()})
        return factors

    def _compile_polynomial(
        self, active: Sequence[tuple[Fo2Entry, Formula, int]], atoms: Sequence[Formula]
    ) -> PairTerms:
        rules = list_rules((entry, formula) for entry, formula, _ in active)
        outputs = [(entry, formula, end) for entry, formula, end in active if entry.role in ("total", "degree")]
        terms: dict[tuple[Monomial, ...], list[int]] = {}
        for values, node in self.wmc.compile_by_outputs(rules, atoms, [formula for _, formula, _ in outputs]):
            added = [[0] * len(self.caps), [0] * len(self.caps), [0] * self.theory.total_count]
            for entry, formula, end in outputs:
                added[2 if entry.role == "total" else end][entry.target] += entry.increment * values[formula]
            if all(cap is None or n <= cap for own in added[:2] for n, cap in zip(own, self.caps, strict=True)):
                terms.setdefault(tuple(map(tuple, added)), []).append(node)
        add = self.circuit.sum_signed if self.theory.is_signed else self.circuit.sum_nodes
        return {monomial: node for monomial, nodes in terms.items() if (node := add(nodes)) != ZERO}

    def _factor_polynomial(self, terms: PairTerms) -> PairWeight:
        circuit = self.circuit
        if not any(any(s) or any(t) for s, t, _ in terms):
            return PairWeight({added: node for (_, _, added), node in terms.items()})
        if len(totals := {added for _, _, added in terms}) > 1:
            raise InseparableDegreesError("one relation has both a cardinality constraint and a degree constraint")
        weights = {(s, t): node for (s, t, _), node in terms.items()}
        low_s, low_t = min(s for s, _ in weights), min(t for _, t in weights)
        if (base := weights.get((low_s, low_t))) is None:
            raise InseparableDegreesError(_INSEPARABLE_MESSAGE)
        ratios = {monomial: _divide_nodes(circuit, node, base) for monomial, node in weights.items()}
        u = {s: node for (s, t), node in ratios.items() if t == low_t}
        v = {t: node for (s, t), node in ratios.items() if s == low_s}
        if len(ratios) == len(u) * len(v) and all(
            s in u and t in v and circuit.get_ratio_fingerprint([node], [u[s], v[t]]) == 1
            for (s, t), node in ratios.items()
        ):
            return PairWeight({totals.pop(): base}, (u, v))
        power_series = {divide_monomials(s + t, low_s + low_t): node for (s, t), node in ratios.items()}
        caps = []
        for index, cap in enumerate([*self.caps, *self.caps]):
            steps = {monomial[index] for monomial in power_series} - {0}
            if steps and (cap is None or min(steps) < 0):
                raise InseparableDegreesError(_INSEPARABLE_MESSAGE)
            caps.append(cap if steps and cap is not None else 0)
        width = len(self.caps)
        logarithm = compute_log_series(circuit, power_series, caps).items()
        cross_terms = {(m[:width], m[width:]): node for m, node in logarithm if any(m[:width]) and any(m[width:])}
        return PairWeight({totals.pop(): base}, (u, v), cross_terms)


class CellClasses:
    """The classes of projected cells with equal weights in every pair and in every other element's row."""

    def __init__(self, projections: Sequence[ProjectedCell], pairs: PairWeightCompiler) -> None:
        circuit = pairs.circuit
        self.projections = projections
        self.pair_weights: dict[tuple[int, int], PairWeight] = {}
        for i, one in enumerate(projections):
            for j in range(i, len(projections)):
                pair = pairs.compile_pair(one, projections[j])
                self.pair_weights[j, i], self.pair_weights[i, j] = pair.swap_ends(), pair
        self.class_indices: list[int] = []
        self.representatives: list[int] = []  # one projected cell of each class
        profiles: dict[Hashable, int] = {}
        for j, projection in enumerate(projections):
            # A single cell needs no fingerprints, which are costly for a large pair weight.
            sources = range(len(projections)) if len(projections) > 1 else ()
            polynomials = (p for i in sources for p in (self.pair_weights[i, j].base, self.get_row_polynomial(i, j)))
            profile = projection.sort, *(circuit.hash_terms(polynomial) for polynomial in polynomials)
            if profile not in profiles:
                profiles[profile] = len(profiles)
                self.representatives.append(j)
            self.class_indices.append(profiles[profile])

    def get_row_polynomial(self, source: int, target: int) -> NodePolynomial:
        """Return the polynomial that one `target` element contributes to the degrees of a `source` element; empty if
        none.
        """
        outward = self.pair_weights[source, target].row_polynomials
        return {} if outward is None or not any(map(any, outward[0])) else outward[0]

    def get_class_weights(self) -> list[list[PairWeight]]:
        """Return the pair weights by pair of classes."""
        return [[self.pair_weights[one, other] for other in self.representatives] for one in self.representatives]
