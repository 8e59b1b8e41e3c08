"""Quantifier elimination by the zero-one law: quantifiers over infinite sorts become constraints on cell counts.

An atom with two unnamed individuals is a *link*. Links are independent Bernoulli variables, and a quantifier over them
is replaced by its almost-sure value (the extension axioms of Fagin's zero-one law).
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import Position
from fomaxent.core.logic import TRUE, Apply, Atom, Count, Formula, Individual, Term, Variable
from fomaxent.core.value_class import value_class
from fomaxent.engines.limit import cell_formulas
from fomaxent.engines.limit.cell_formulas import (
    LinearConstraint,
    PolynomialConstraint,
    conjoin_events,
    make_in_set,
    merge_memberships,
    negate_event,
)
from fomaxent.engines.limit.cells import CellAttribute, CellTable
from fomaxent.engines.limit.count_polynomials import (
    CountMonomial,
    CountPolynomial,
    add_term,
    build_integer_comparison,
    condition_sum,
    get_tolerance,
    scale_to_integers,
)
from fomaxent.engines.limit.denotations import Denotations, match_fixed_point
from fomaxent.engines.limit.refusals import make_refusal
from fomaxent.engines.limit.symbolic_lowering import find_tolerance, get_size_power, is_marker

MAX_STEPS = 300_000
MAX_GUARDS = 12

type ElementTerm = Individual | Variable  # a variable denotes a generic, unnamed individual
type ElementScope = Mapping[Term, ElementTerm]


@value_class
class LinkAtom(Atom):
    pass


class QuantifierEliminator:
    """A translator of formulas to events.

    A link has its relation's density as its probability, by default 1/2. `pair_constraint` restricts a pair's links.
    """

    def __init__(self, names: Denotations, cells: CellTable, densities: Mapping[str, Fraction] | None = None) -> None:
        self.names, self.cells, self._densities = names, cells, densities or {}
        self.pair_constraint: Callable[[Variable, ElementTerm], Formula] = lambda x, y: TRUE
        # Translates the atoms that a `GroundModel` stores, in place of the cells.
        self.build_ground_event: Callable[[str, tuple[ElementTerm, ...], int], Formula | None] = lambda *_: None
        self._attributes: dict[str, list[CellAttribute]] = {}
        for attribute in (a for found in cells.attributes.values() for a in found):
            self._attributes.setdefault(attribute.symbol, []).append(attribute)
        self.source: Position | None = None  # of the statement that is being translated
        self._overlapping: set[ElementTerm] = set()
        self._steps = self._variables = 0

    def translate_formula(self, node: Formula, scope: ElementScope) -> Formula:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise make_refusal(f"grounding the finite domains and constants exceeds the limit of {MAX_STEPS:,} steps")
        match node:
            case Atom(symbol, arguments):
                if is_marker(symbol):
                    return TRUE
                return self._expand_terms(arguments, scope, lambda row: self._build_value_event(symbol, row, 1))
            case logic.Equal(left, right):
                if (term := match_fixed_point(node)) and term.symbol in self.names.rare:
                    return self.translate_formula(Atom(term.symbol, term.arguments), scope)
                return self._expand_terms((left, right), scope, lambda row: logic.Truth(row[0] == row[1]))
            case logic.Member(arguments, rows):
                return self._expand_terms(
                    arguments, scope, lambda row: logic.Truth(tuple(getattr(x, "index", None) for x in row) in rows)
                )
            case logic.Exists(variables, body):
                return self._eliminate_exists(variables, body, scope)
            case logic.ForAll(variables, body):
                if isinstance(body, logic.And):
                    return conjoin_events(
                        *(self.translate_formula(logic.ForAll(variables, part), scope) for part in body.parts)
                    )
                if variables[0].sort not in self.names.infinite:
                    rest = logic.make_forall(variables[1:], body)
                    elements = self.names.list_elements(variables[0].sort)
                    return conjoin_events(*(self.translate_formula(rest, {**scope, variables[0]: x}) for x in elements))
                return _negate_disjuncts(self._eliminate_exists(variables, logic.make_not(body), scope))
            case logic.Between(terms, low, high):
                total = self.translate_sum(terms, scope)
                sides = []
                for sign, limit in ((-1, low), (1, high)):
                    if limit is not None:
                        side = {term: sign * coefficient for term, coefficient in total.items()}
                        add_term(side, CountMonomial(), Fraction(-sign * limit))
                        sides.append(self.translate_inequality(side))
                return conjoin_events(*sides)
        return merge_memberships(logic.map_subformulas(node, lambda part: self.translate_formula(part, scope)))

    # Terms

    def _expand_terms(
        self, terms: Sequence[Term], scope: ElementScope, build_case: Callable[[tuple[ElementTerm, ...]], Formula]
    ) -> Formula:
        return merge_memberships(
            logic.make_or(
                conjoin_events(guard, build_case(row)) for guard, row in self._iter_value_tuples(terms, scope)
            )
        )

    def _iter_value_tuples(
        self, terms: Sequence[Term], scope: ElementScope
    ) -> Iterator[tuple[Formula, tuple[ElementTerm, ...]]]:
        for choice in product(*(self._list_guarded_values(term, scope) for term in terms)):
            self._steps += 1
            check_deadline()
            yield conjoin_events(*(guard for guard, _ in choice)), tuple(value for _, value in choice)

    def _list_guarded_values(self, term: Term, scope: ElementScope) -> list[tuple[Formula, ElementTerm]]:
        if not isinstance(term, Apply):
            return [(TRUE, scope.get(term, term))]
        found: list[tuple[Formula, ElementTerm]] = []
        for guard, row in self._iter_value_tuples(term.arguments, scope):
            values = self.names.candidates.get(Apply(term.symbol, row)) or self.names.list_values(term)
            found += [
                (conjoin_events(guard, self._build_value_event(term.symbol, row, n)), value)
                for n, value in enumerate(values)
            ]
        return found

    def _build_value_event(self, symbol: str, row: tuple[ElementTerm, ...], value: int) -> Formula:
        """Return the event that the predicate (as 0 or 1) or function `symbol` has `value` at the arguments `row`."""
        if (event := self.build_ground_event(symbol, row, value)) is not None:
            return event
        if len({x for x in row if isinstance(x, Variable)}) > 1:
            if self.names.vocabulary.symbols[symbol].result:
                raise make_refusal(f"the function `{symbol}` takes pairs of unnamed individuals")
            return (
                LinkAtom(symbol, row)
                if 0 < self._get_density(symbol) < 1
                else logic.Truth(self._get_density(symbol) == 1)
            )
        for owner, attribute in self.iter_owners(symbol, row):
            return make_in_set(owner, self.cells.get_mask(attribute, value), self.cells.mask_by_sort[owner.sort])
        term = Apply(symbol, row)
        values = len(self.names.candidates.get(term, ())) or self.names.vocabulary.count_values(symbol)
        return make_in_set(term, 1 << value, 2**values - 1)

    def _get_density(self, symbol: str) -> Fraction:
        return self._densities.get(symbol, Fraction(1, 2))

    def iter_owners(self, symbol: str, row: tuple[ElementTerm, ...]) -> Iterator[tuple[ElementTerm, CellAttribute]]:
        """Yield each individual, with the attribute, whose cell stores the value of `symbol` at `row`."""
        for attribute in self._attributes.get(symbol, ()):
            owner = row[attribute.arguments.index(None)]
            if attribute.bind_arguments(owner) == row:  # type: ignore[arg-type]
                yield owner, attribute

    # Quantifiers and counts

    def _make_generic_element(
        self, variable: Variable, body: Formula, scope: ElementScope
    ) -> tuple[Variable, list[ElementTerm]]:
        """Return a generic element for the individuals that `body` does not distinguish, and those that it does.

        A variable in no equation or link ranges over all individuals, including the named ones. It is never among the
        distinguished individuals, since those are assumed distinct.
        """
        self._variables += 1
        generic = Variable(str(self._variables), variable.sort)
        parts = [x for x in logic.walk_tree(body) if variable in logic.get_children(x)]
        if not any(isinstance(x, logic.Equal | logic.Member) or self.names.is_link(x) for x in parts):
            self._overlapping.add(generic)
            return generic, []
        others: list[ElementTerm] = [scope[v] for v in logic.get_free_variables(body) if v in scope and v != variable]
        others += self.names.iter_individuals(body)
        others += self.names.linked if any(map(self.names.is_link, logic.walk_tree(body))) else ()
        return generic, [x for x in dict.fromkeys(others) if x.sort == variable.sort and x not in self._overlapping]

    def _sum_out(
        self, generic: Variable, others: Sequence[ElementTerm], term: CountMonomial
    ) -> Iterator[tuple[CountMonomial, int]]:
        """Yield the signed terms of `term` summed over the sort of `generic`, excluding `others`."""
        domain = self.cells.mask_by_sort[generic.sort]
        for guard, mask in cell_formulas.split_on_variable(term.guard, generic, domain).items():
            yield term._replace(guard=guard, masks=tuple(sorted((*term.masks, mask)))), 1
            yield from ((term._replace(guard=conjoin_events(guard, make_in_set(x, mask, domain))), -1) for x in others)

    def collect_links(self, generic: Variable, event: Formula) -> tuple[Formula, list[LinkAtom]]:
        """Return the pair constraint between `generic` and its neighbours in `event`, and the links involved."""
        found = [x for x in cell_formulas.iter_leaves(event) if isinstance(x, LinkAtom) and generic in x.arguments]
        partners = dict.fromkeys(partner for link in found for partner in self._list_partners(link, generic))
        constraint = conjoin_events(*(self.pair_constraint(generic, partner) for partner in partners))
        links = list(
            dict.fromkeys([*found, *(x for x in cell_formulas.iter_leaves(constraint) if isinstance(x, LinkAtom))])
        )
        if len(links) > MAX_GUARDS:
            raise make_refusal(f"a quantified formula has {len(links)} relational atoms; the limit is {MAX_GUARDS}")
        return constraint, links

    def _list_partners(self, link: LinkAtom, generic: Variable) -> list[ElementTerm]:
        """Return the other individuals of `link`; for a loop, `generic` itself."""
        is_fitted = link.symbol in self.names.fitted
        terms = [x for x in link.arguments if isinstance(x, Variable) or (is_fitted and isinstance(x, Individual))]
        return [x for x in terms if x.sort in self.names.infinite and x != generic] or [generic]

    def build_emptiness(self, mask: int, exempt: Iterable[ElementTerm]) -> LinearConstraint:
        """Return the constraint that no individual but those in `exempt` is in the cells `mask`."""
        members = [(make_in_set(x, mask, self.cells.mask_by_sort[x.sort]), (-1, 0)) for x in exempt]
        return cell_formulas.replace_indicators(cell_formulas.make_emptiness(mask), members)

    def _eliminate_exists(self, variables: tuple[Variable, ...], body: Formula, scope: ElementScope) -> Formula:
        variable, body = variables[0], logic.make_exists(variables[1:], body)
        if variable.sort not in self.names.infinite:
            elements = self.names.list_elements(variable.sort)
            return merge_memberships(
                logic.make_or(self.translate_formula(body, {**scope, variable: x}) for x in elements)
            )
        generic, others = self._make_generic_element(variable, body, scope)
        event = self.translate_formula(body, {**scope, variable: generic})
        constraint, links = self.collect_links(generic, event)
        event, refuted = (
            cell_formulas.eliminate_leaves(conjoin_events(constraint, x), links) for x in (event, negate_event(event))
        )
        found = [self.translate_formula(body, {**scope, variable: x}) for x in others]
        domain = self.cells.mask_by_sort[variable.sort]
        # The zero-one law is needed only in the cells where some allowed links falsify the body.
        uncertain = sum(cell_formulas.split_on_variable(refuted, generic, domain).values()) if links else 0
        for guard, cells in cell_formulas.split_on_variable(event, generic, domain).items():
            for mask in filter(None, (cells & uncertain, cells & ~uncertain)):
                is_empty = self.build_emptiness(mask, others)
                is_empty = replace(is_empty, is_almost_sure=bool(mask & uncertain), source=self.source)
                found.append(conjoin_events(guard, logic.make_not(is_empty)))
        return merge_memberships(logic.make_or(found))

    def translate_sum(self, terms: Iterable[tuple[Fraction | int, Count]], scope: ElementScope) -> CountPolynomial:
        total: CountPolynomial = {}
        for coefficient, count in terms:
            tolerance = find_tolerance(count)
            factor = Fraction(coefficient * self.names.count_placeholder_tuples(count))
            power = get_size_power(count) - self.names.count_infinite_variables(count)
            for term, term_coefficient in self._translate_count(count.variables, count.body, scope).items():
                add_term(total, term._replace(power=power, tolerance=tolerance), factor * term_coefficient)
        return total

    def _translate_count(self, variables: tuple[Variable, ...], body: Formula, scope: ElementScope) -> CountPolynomial:
        total: CountPolynomial = {}
        if not variables:
            add_term(total, CountMonomial(self.translate_formula(body, scope)), Fraction(1))
            return total
        variable, rest = variables[0], variables[1:]
        others: Sequence[ElementTerm]
        if variable.sort in self.names.infinite:
            generic, others = self._make_generic_element(variable, body, scope)
            for term, coefficient in self._translate_count(rest, body, {**scope, variable: generic}).items():
                for mean, probability in self._average_over_links(generic, term):
                    for summed, sign in self._sum_out(generic, others, mean):
                        add_term(total, summed, sign * probability * coefficient)
        else:
            others = self.names.list_elements(variable.sort)
        for other in others:
            for term, coefficient in self._translate_count(rest, body, {**scope, variable: other}).items():
                add_term(total, term, coefficient)
        return total

    def _average_over_links(self, generic: Variable, term: CountMonomial) -> list[tuple[CountMonomial, Fraction]]:
        """Return `term` under each assignment to the links of `generic`, with that assignment's probability."""
        constraint, links = self.collect_links(generic, term.guard)
        for symbol in self.names.fitted.intersection(link.symbol for link in links):
            raise make_refusal(
                f"`{symbol}` is fitted to statements about all pairs, and is also counted in another way"
            )
        cases = [(term.guard, constraint, Fraction(1))]
        for link in links:
            cases = [
                (
                    cell_formulas.assign_leaf(guard, link, truth),
                    cell_formulas.assign_leaf(allowed, link, truth),
                    probability * link_probability,
                )
                for guard, allowed, probability in cases
                for truth, link_probability in (
                    (True, self._get_density(link.symbol)),
                    (False, 1 - self._get_density(link.symbol)),
                )
            ]
        if not all(isinstance(allowed, logic.Truth) for _, allowed, _ in cases):
            raise make_refusal("a count includes relational atoms whose probability depends on the individuals' cells")
        possible = sum(probability for _, allowed, probability in cases if allowed == TRUE)
        is_mean = term.is_mean or bool(links)
        return [(term._replace(guard=g, is_mean=is_mean), p / possible) for g, allowed, p in cases if allowed == TRUE]

    # Comparisons

    def translate_inequality(self, total: CountPolynomial, known: Formula = TRUE, depth: int = 0) -> Formula:
        min_power = min((term.power for term in total), default=0)
        guard = next((t.guard for t in total if t.guard != TRUE and (t.masks or t.power > min_power)), None)
        if guard is None:
            return self.build_constraint(total)
        if depth > MAX_GUARDS:
            raise make_refusal(f"a count depends on more than {MAX_GUARDS} closed conditions, which is the limit")
        # A relational guard can hold for some counted individuals and fail for others. That case is false at every
        # point, and is kept so that a search that needs it raises DeclinedError.
        cases = (
            [conjoin_events(guard, negate_event(guard))]
            if any(map(cell_formulas.is_relational, cell_formulas.iter_leaves(guard)))
            else []
        )
        for case in (guard, negate_event(guard)):
            more = conjoin_events(known, case)
            cases.append(
                conjoin_events(
                    case, self.translate_inequality(condition_sum(total, guard, case is guard, more), more, depth + 1)
                )
            )
        return merge_memberships(logic.make_or(cases))

    def build_constraint(self, total: CountPolynomial) -> Formula:
        """Return the constraint `total` <= 0, in which only the terms of bounded size have guards."""
        min_power = min((term.power for term in total), default=0)
        tolerance = get_tolerance(total)
        if any(len(term.masks) + term.power - min_power > 1 or term.is_mean for term in total):
            top = max(len(term.masks) + term.power for term in total)
            if any(term.guard != TRUE and len(term.masks) + term.power == top for term in total):
                raise make_refusal("a count over a relation depends on several named individuals")
            terms = scale_to_integers(
                (tuple(mask for mask in term.masks if mask not in self.cells.mask_by_sort.values()), term, coefficient)
                for term, coefficient in total.items()
                if len(term.masks) + term.power == top
            )
            return PolynomialConstraint(terms=tuple(terms.items()), tolerance=tolerance, source=self.source)
        # N itself is the number of individuals of a sort that is counted, which keeps the row homogeneous.
        counted = [mask for term in total for mask in term.masks]
        sort_mask = max(self.cells.mask_by_sort.values(), key=lambda domain: any(domain & mask for mask in counted))
        coefficients = scale_to_integers(
            (term.masks[0] if term.masks else sort_mask if term.power > min_power else term.guard, term, coefficient)
            for term, coefficient in total.items()
        )
        counts = tuple(sorted((key, coefficient) for key, coefficient in coefficients.items() if isinstance(key, int)))
        members = [(key, coefficient) for key, coefficient in coefficients.items() if not isinstance(key, int)]
        bound = cell_formulas.replace_indicators(
            LinearConstraint(counts=counts, tolerance=tolerance, source=self.source), members
        )
        return bound if counts else build_integer_comparison(bound, [])


def _negate_disjuncts(event: Formula) -> Formula:
    """Return the negation of `event`, distributed over a disjunction so that each universal is a separate conjunct."""
    return conjoin_events(*map(negate_event, event.parts)) if isinstance(event, logic.Or) else negate_event(event)
