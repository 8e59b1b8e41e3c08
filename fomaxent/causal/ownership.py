"""Assigns each statement to the last effect that it mentions, and checks that it mentions only that effect's causes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from fomaxent.causal.graph import CausalGraph
from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import InputError, Position
from fomaxent.core.logic import FALSE, ONE, Count, Formula, Item, Term, Variable
from fomaxent.core.problem import Constraint
from fomaxent.grounding.evidence import iter_violations
from fomaxent.language import syntax as s
from fomaxent.language import traversal
from fomaxent.lowering.beliefs import lower_belief
from fomaxent.lowering.expressions import Lowerer
from fomaxent.lowering.statements import lower_weights
from fomaxent.lowering.symmetry import Classes, TupleOrbit, enumerate_related_orbits, isolate_individuals
from fomaxent.lowering.syntax_conversion import to_resolved

type Terms = list[tuple[Fraction, Count]]


@dataclass(frozen=True)
class CountShare:
    """The part of a count that belongs to each instance of `owner`; with no owner, a closed count over roots."""

    owner: Item | None
    count: Count
    mentions: Collection[Item]  # all the ground items in it, up to symmetry
    closed: Count  # the total over the instances


@dataclass(eq=False)
class EffectConstraint:
    """A belief about effects: `terms`, summed over the instances of each, plus the expectation of `constant`."""

    source: Constraint
    terms: dict[Item, Terms]
    constant: Terms  # over causes only
    constant_mentions: list[Item]


@dataclass
class EffectStatements:
    """What is stated about the representative of one orbit of effects."""

    violations: list[tuple[Count, Position | None]] = field(default_factory=list)  # each must be zero
    weights: Terms = field(default_factory=list)
    constraints: list[EffectConstraint] = field(default_factory=list)
    positions: dict[Position | None, None] = field(default_factory=dict)


class StatementAssigner:
    """Collects `effects`, the statements of each effect, and `roots`, the statements that mention none."""

    def __init__(self, graph: CausalGraph) -> None:
        self.graph = graph
        self.effects: dict[Item, EffectStatements] = {}
        self.roots: list[s.Resolved] = []
        self._owning_roots: Collection[str] = ()
        self._weight_positions: set[Position | None] = set()

    def assign_statements(self, statements: Iterable[s.Resolved], owning_roots: Collection[str] = ()) -> None:
        """Assign `statements`. The items of the symbols `owning_roots` count as effects that have no cause."""
        self._owning_roots = owning_roots
        for statement in statements:
            check_deadline()
            remainder: list[s.Resolved] = []
            lowerer = Lowerer(self.graph.signature, statement.position)
            match statement:
                case s.BeliefStatement():
                    self._check_statistic(statement)
                    constraints = lower_belief(lowerer, statement, self.graph.classes)
                    owned = [self._assign_constraint(c, remainder) for c in constraints]
                case s.WeightStatement():
                    self._weight_positions.add(statement.position)
                    weights = lower_weights(lowerer, statement)
                    owned = [self._assign_weight(w.value, w.count, w.source, remainder) for w in weights]
                case s.FactStatement():
                    violations = iter_violations(lowerer.lower_formula(statement.body, {}))
                    owned = [self._assign_violation(count, statement.position, remainder) for count in violations]
                case _:
                    self._check_root_statement(statement)
                    owned = []
            self.roots += remainder if any(owned) else [statement]

    def _get_statements(self, effect: Item, position: Position | None) -> EffectStatements:
        if (found := self.effects.get(effect)) is None:
            found = self.effects[effect] = EffectStatements()
        found.positions[position] = None
        return found

    def _check_root_statement(self, statement: s.Resolved) -> None:
        items = [node for node in traversal.walk_tree(statement) if isinstance(node, Item)]
        is_ground = items and all(map(logic.is_ground, items))
        names = (
            {x.symbol for x in items if self.graph.get_rank(x) >= 0}
            if is_ground
            else traversal.collect_symbols(statement)
        )
        if effects := sorted(names & self.graph.cause_symbols.keys()):
            message = f"`{effects[0]}` is an effect, whose mechanism takes only facts, weights and beliefs"
            raise InputError(message, statement.position, "remove it from this line, or remove its `cause` line")

    def _check_statistic(self, belief: s.BeliefStatement) -> None:
        graph = self.graph
        last = self._find_last_symbols(traversal.collect_symbols(belief)) & graph.recursive_symbols
        for mean in traversal.walk_tree(belief.body) if last else ():
            for item in traversal.walk_tree(mean) if isinstance(mean, s.Probability | s.ExpectationNode) else ():
                if isinstance(item, Item) and item.symbol in last and set(item.arguments) & set(mean.variables):
                    names = ", ".join(variable.name for variable in mean.variables)
                    message = f"`{item.symbol}` causes itself, so its instances cannot share one statistic"
                    fix = f"state it of each instance: put `forall {names}:` before the belief"
                    raise InputError(message, belief.position, fix)

    def _assign_weight(
        self, value: Fraction, count: Count, position: Position | None, remainder: list[s.Resolved]
    ) -> bool:
        shares = self._split_count(count, position)
        for share in shares:
            if share.owner is None:
                body, variables = to_resolved(share.closed.body), share.closed.variables
                remainder.append(s.WeightStatement(s.Number(value), body, variables, position=position))
            else:
                self._get_statements(share.owner, position).weights.append((value, share.count))
        return any(share.owner for share in shares)

    def _assign_violation(self, count: Count, position: Position | None, remainder: list[s.Resolved]) -> bool:
        shares = self._split_count(count, position)
        for share in shares:
            if share.owner is None:
                remainder.append(s.FactStatement(to_resolved(logic.make_zero_count(share.closed)), position=position))
                continue
            if len(share.mentions) == 1 and position not in self._weight_positions:  # `weight log(0)` makes a fact
                name = self.graph.format_item(share.owner)
                message = f"`{name}` is an effect, and this fact about it mentions none of its causes"
                fix = "if it was seen, put `observe` before it; if it was imposed, ask with `| do(...)`"
                raise InputError(message, position, fix)
            self._get_statements(share.owner, position).violations.append((share.count, position))
        return any(share.owner for share in shares)

    def _assign_constraint(self, constraint: Constraint, remainder: list[s.Resolved]) -> bool:
        graph, position = self.graph, constraint.source
        shares = [(c, x) for c, count in constraint.terms for x in self._split_count(count, position)]
        if not (owners := [share.owner for _, share in shares if share.owner]):
            remainder.append(_convert_constraint(constraint))
            return False
        last = max(owners, key=lambda owner: graph.ranks.get(owner, -1))
        is_recursive = last.symbol in graph.recursive_symbols
        result = EffectConstraint(constraint, {}, [], [])
        others = []
        for coefficient, share in shares:
            if share.owner and (share.owner == last or (share.owner.symbol == last.symbol and not is_recursive)):
                result.terms.setdefault(share.owner, []).append((coefficient, share.count))
            else:
                others.append((coefficient, share))
        instance_count = sum(graph.build_orbit(owner).size for owner in result.terms) if others else 1
        for coefficient, share in others:
            for item in share.mentions:
                is_average = share.closed.variables and instance_count > 1 and not is_recursive
                if not (is_average and item.symbol in graph.cause_symbols.get(last.symbol, ())) and not any(
                    graph.is_parent(item, owner) for owner in result.terms
                ):
                    raise self._make_edge_error(item, last, position)
            if len(result.terms) == 1 and (share.closed == ONE or (instance_count == 1 and not share.closed.variables)):
                result.terms[last].append((coefficient / instance_count, share.closed))
            else:
                result.constant.append((coefficient, share.closed))
                result.constant_mentions += share.mentions
        for owner in result.terms:
            self._get_statements(owner, position).constraints.append(result)
        return True

    def _find_last_symbols(self, names: Collection[str]) -> set[str]:
        """Return those of `names` that are in the last strongly connected component of effect symbols."""
        if self._owning_roots:
            return set(names)
        ranks = self.graph.symbol_ranks
        last = max((ranks[name] for name in names if name in ranks), default=None)
        return {name for name in names if last and ranks.get(name) == last}

    def _split_count(self, count: Count, position: Position | None) -> list[CountShare]:
        """Split `count` over the orbits of the variables that are arguments of its last effect symbols."""
        if not count.variables:
            mentions = self._find_mentions(count.body, (), position)
            return [CountShare(self._find_owner(mentions, (), position), count, mentions, count)]
        last_symbols = self._find_last_symbols(logic.get_symbols(count))
        items = (node for node in logic.walk_tree(count) if isinstance(node, Item) and node.symbol in last_symbols)
        arguments = {term for item in items for term in item.arguments}
        split = [variable for variable in count.variables if variable in arguments]
        kept = tuple(variable for variable in count.variables if variable not in arguments)
        shares = []
        for orbit in self._enumerate_tuples(split, count.body, self.graph.classes, position):
            if (ground := logic.substitute_terms(count.body, orbit.representative)) == FALSE:
                continue
            chosen = list(orbit.representative.values())
            mentions = self._find_mentions(Count(kept, ground), chosen, position)
            body = logic.make_and((orbit.guard, logic.substitute_terms(count.body, orbit.values)))
            closed = share = Count((*orbit.variables, *kept), body)
            if owner := self._find_owner(mentions, chosen, position):
                permutation = self.graph.find_permutation(owner.arguments)
                pairs = ((variable, orbit.representative[variable]) for variable in orbit.variables)
                values = {variable: permutation[x] for variable, x in pairs if x in permutation}
                variables = tuple(variable for variable in closed.variables if variable not in values)
                share = Count(variables, logic.substitute_terms(body, values))
                owner = self.graph.get_representative(owner)
            shares.append(CountShare(owner, share, mentions, closed))
        return shares

    def _enumerate_tuples(
        self, variables: Sequence[Variable], body: Formula, classes: Classes, position: Position | None
    ) -> Iterator[TupleOrbit]:
        """Yield the orbits of `variables` that may satisfy `body`: a relation such as `e = d + 1` restricts them."""
        members = (part for part in logic.get_conjuncts(body) if isinstance(part, logic.Member))
        relations = [x for x in members if len(set(x.arguments) & set(variables)) == len(x.arguments) > 1]
        return enumerate_related_orbits(variables, relations, classes, position)

    def _find_mentions(self, root: logic.Node, chosen: Sequence[Term], position: Position | None) -> dict[Item, None]:
        """Return the ground items that `root` depends on, up to the symmetries that fix the individuals `chosen`."""
        found: dict[Item, None] = {}
        stack = [root]
        while stack:
            node = stack.pop()
            if isinstance(node, logic.ForAll | logic.Exists | Count) and node.variables:
                variables, body = node.variables, node.body
            elif isinstance(node, Item) and any(isinstance(term, logic.Apply) for term in node.arguments):
                # An unknown argument can select any entry.
                sorts = self.graph.signature.symbols[node.symbol].arguments
                terms = [
                    Variable(f"'{index}", sort) if isinstance(term, logic.Apply) else term
                    for index, (term, sort) in enumerate(zip(node.arguments, sorts, strict=True))
                ]
                variables = tuple(term for term in terms if isinstance(term, Variable))
                entry = type(node)(node.symbol, tuple(terms))
                body = entry if isinstance(entry, logic.Atom) else logic.Equal(entry, Variable("'", ""))
                stack += node.arguments
            else:
                if isinstance(node, Item):
                    found[node] = None
                else:
                    stack += logic.get_children(node)
                continue
            classes = isolate_individuals(self.graph.classes, [x for x in chosen if not self.graph.is_singleton(x)])
            for orbit in self._enumerate_tuples(variables, body, classes, position):
                inner = logic.substitute_terms(body, orbit.representative)
                found |= self._find_mentions(inner, [*chosen, *orbit.representative.values()], position)
        return found

    def _find_owner(self, mentions: Collection[Item], chosen: Sequence[Term], position: Position | None) -> Item | None:
        graph = self.graph
        owner = max(mentions, key=graph.get_rank, default=None)
        if owner is None or (graph.get_rank(owner) < 0 and owner.symbol not in self._owning_roots):
            return None
        if not all(term in chosen or graph.is_singleton(term) for term in owner.arguments):
            message = f"this mentions several instances of the effect `{owner.symbol}` at once, so it belongs to none"
            fix = "state it of one instance and its causes; if it was seen, put `observe` before it"
            raise InputError(message, position, fix)
        for item in mentions:
            if item != owner and not graph.is_parent(item, owner):
                raise self._make_edge_error(item, owner, position)
        return owner

    def _make_edge_error(self, item: Item, owner: Item, position: Position | None) -> InputError:
        cause, effect = self.graph.format_item(item, [owner]), self.graph.format_item(owner)
        message = f"this belongs to the effect `{effect}`, but mentions `{cause}`, which is not a direct cause of it"
        if item.symbol == owner.symbol and self.graph.get_rank(item) == self.graph.get_rank(owner):
            return InputError(message, position, "state it of one instance and its causes")  # the edge would be a cycle
        return InputError(message, position, f"add `cause {cause} -> {effect}`")


def _convert_constraint(constraint: Constraint) -> s.BeliefStatement:
    total = s.Add(tuple(s.Multiply((s.Number(c), to_resolved(count))) for c, count in constraint.terms))
    body = s.Compare("=" if constraint.equality else "<=", s.ExpectationNode(total), s.Number(Fraction(0)))
    return s.BeliefStatement(body, position=constraint.source)
