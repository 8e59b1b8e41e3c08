"""Fits the mechanisms of a causal base in topological order."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from fomaxent.causal.filtering import ForwardFilter
from fomaxent.causal.graph import MAX_VALUES, CausalGraph, collect_cause_symbols
from fomaxent.causal.mechanism import Mechanism, convert_mechanisms
from fomaxent.causal.mechanism_fit import MechanismFit, UnmetBeliefsError
from fomaxent.causal.ownership import EffectStatements, StatementAssigner
from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.logic import Item
from fomaxent.core.union_find import find_components
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.traversal import collect_symbols, list_bound_variables, walk_tree
from fomaxent.lowering.syntax_conversion import to_resolved


class QueryModel(Protocol):
    def answer_queries(self, queries: Sequence[s.Query]) -> list[Answer]: ...


type FitFunction = Callable[[CheckedBase], QueryModel]  # for a base with no `cause` line


@dataclass(frozen=True)
class CausalNetwork:
    """The fitted mechanisms of `source`, and its statements about the roots that have none."""

    source: CheckedBase
    graph: CausalGraph
    roots: Sequence[s.Resolved]
    mechanisms: dict[Item, Mechanism]
    fit_base: FitFunction


def fit_network(base: CheckedBase, fit: FitFunction) -> CausalNetwork:
    """Fit the mechanisms of `base`. `fit` supplies the distribution of the causes where a table is incomplete."""
    # A complete table does not depend on its causes, so what tells individuals apart among the roots is left out.
    network = NetworkBuilder(base, is_coarse=True).fit_network(fit) or NetworkBuilder(base).fit_network(fit)
    assert network is not None
    return network


class NetworkBuilder:
    """The graph of `base` and the statements of each effect. If `is_coarse`, only they distinguish individuals."""

    def __init__(self, base: CheckedBase, is_coarse: bool = False) -> None:
        self._base = base
        effect_symbols = collect_cause_symbols(base.resolved).keys()
        lines = [line for line in base.resolved if isinstance(line, s.Cause)]
        stated = [line for line in base.resolved if not isinstance(line, s.Cause | s.Observe)]
        is_causal = [not effect_symbols.isdisjoint(collect_symbols(line)) for line in stated]
        causal = [_make_finite(base, line) for line, flag in zip(stated, is_causal, strict=True) if flag]
        roots: list[s.Resolved] = [line for line, flag in zip(stated, is_causal, strict=True) if not flag]
        priors = [line for line in roots if _is_prior(base, line)]
        others = [line for line in roots if not _is_prior(base, line)]
        self._is_coarse = is_coarse and bool(others) and bool(base.signature.sorts)
        distinguishing = [*lines, *causal, *priors, *(() if self._is_coarse else others)]
        self.graph = CausalGraph(base.resize_infinite_sorts(), distinguishing)
        assigner = StatementAssigner(self.graph)
        assigner.assign_statements(causal)
        # A root that has only beliefs about itself is a mechanism with no cause: it needs no joint fit.
        roots += assigner.roots
        linked = {name for line in roots if not _is_prior(base, line) for name in collect_symbols(line)}
        separate = self.graph.symbols - linked
        is_separate = [_is_prior(base, line) and collect_symbols(line) <= separate for line in roots]
        assigner.roots = [line for line, flag in zip(roots, is_separate, strict=True) if not flag]
        priors = [_make_finite(base, line) for line, flag in zip(roots, is_separate, strict=True) if flag]
        assigner.assign_statements(priors, separate)
        self.roots, self.effects = assigner.roots, assigner.effects
        self.restricted_symbols = {
            name for line in self.roots if not isinstance(line, s.WeightStatement) for name in collect_symbols(line)
        }
        self._mechanisms: dict[Item, Mechanism] = {}
        self._filter: ForwardFilter | None = None
        self._unfiltered: list[Item] = []  # fitted effects; complete tables never need the filter

    def list_levels(self) -> list[list[dict[Item, EffectStatements]]]:
        """Group the effects that share a belief, by their depth. Groups of one depth do not depend on each other."""
        ranks = self.graph.ranks
        effects = {
            x: self.effects.get(x) or EffectStatements() for x in (*(x for x in self.effects if x not in ranks), *ranks)
        }
        groups = find_components(list(effects.items()), lambda pair: pair[1].constraints)
        depths: dict[Item, int] = {}
        levels: dict[int, list[dict[Item, EffectStatements]]] = {}
        for group in map(dict, groups):
            depth = 1 + max((depths.get(cause, -1) for cause in self._list_causes(group)), default=-1)
            depths.update(dict.fromkeys(group, depth))
            levels.setdefault(depth, []).append(group)
        return [levels[depth] for depth in sorted(levels)]

    def _list_causes(self, group: dict[Item, EffectStatements]) -> list[Item]:
        causes = [cause for effect in group for cause in self.graph.parents.get(effect, ())]
        for constraint in {c: None for stated in group.values() for c in stated.constraints}:
            causes += constraint.constant_mentions
        return [self.graph.get_representative(cause) for cause in causes]

    def fit_network(self, fit_base: FitFunction) -> CausalNetwork | None:
        """Return None if the symmetries are coarse and a mechanism depends on the distribution of its causes."""
        restricted: set[Item] = set()  # the items of which, with their ancestors, some case is impossible
        for level in self.list_levels():
            fits = []
            for group in level:
                check_deadline()
                causes = self._list_causes(group)
                if any(
                    x in restricted or (x.symbol in self.restricted_symbols and x not in self.graph.ranks)
                    for x in causes
                ):
                    restricted.update(group)
                if stated := {effect: statements for effect, statements in group.items() if statements.positions}:
                    fits.append((MechanismFit(self.graph, stated, restricted.isdisjoint(group)), causes))
            if self._is_coarse and any(fit.needs_causes for fit, _ in fits):
                return None
            for (fit, _), answers in zip(fits, self._compute_inputs(fit_base, fits), strict=True):
                try:
                    mechanisms = fit.fit_mechanisms(answers)
                except UnmetBeliefsError as error:
                    raise self._diagnose_beliefs(fit_base, error) from None
                self._mechanisms.update((mechanism.effect, mechanism) for mechanism in mechanisms)
                restricted.update(mechanism.effect for mechanism in mechanisms if mechanism.has_zeros)
            self._unfiltered += [effect for group in level for effect in group]
        return CausalNetwork(self._base, self.graph, self.roots, self._mechanisms, fit_base)

    def _compute_inputs(
        self, fit_base: FitFunction, fits: Sequence[tuple[MechanismFit, Sequence[Item]]]
    ) -> list[Sequence[float]]:
        """Return the values of `list_queries` for each of `fits`, which are of one level and come with their causes."""
        filtered = [self._filter_rows(fit_base, fit) if fit.needs_causes else [] for fit, _ in fits]
        pending = [pair for pair, masses in zip(fits, filtered, strict=True) if masses is None]
        queries = {fit: fit.list_queries() for fit, _ in pending}
        causes = [cause for _, listed in pending for cause in listed]
        answers = iter(self._compute_means(fit_base, [query for batch in queries.values() for query in batch], causes))
        return [
            [next(answers) for _ in queries[fit]] if masses is None else masses
            for (fit, _), masses in zip(fits, filtered, strict=True)
        ]

    def _filter_rows(self, fit_base: FitFunction, fit: MechanismFit) -> list[float] | None:
        """Return the probabilities of the rows of `fit` by forward filtering, if that can give all that it needs."""
        if any(c.constant for c in fit.constraints) or any(table.has_derived_axes for table in fit.tables.values()):
            return None
        if self._filter is None:
            linked = {name for line in self.roots for name in collect_symbols(line)}
            self._filter = ForwardFilter(
                self.graph,
                self._mechanisms,
                self.effects,
                linked,
                lambda events: self._compute_means(fit_base, [s.Probability(to_resolved(x)) for x in events], ()),
            )
        self._filter.add_items(self._unfiltered)
        self._unfiltered.clear()
        joints = {}
        for effect, table in fit.tables.items():
            if (joint := self._filter.compute_joint(table.list_causes()[::-1])) is None:
                return None
            joints[effect] = joint.ravel()
        return [float(joints[row.effect][row.number]) for row in fit.rows]

    def _compute_means(
        self, fit_base: FitFunction, means: Sequence[s.Expression], causes: Iterable[Item]
    ) -> list[float]:
        """Return the values of `means`, which are about `causes`, from the model of their ancestors."""
        if not means:
            return []
        ancestors = self.graph.find_ancestors(causes)
        mechanisms = [mechanism for effect, mechanism in self._mechanisms.items() if effect in ancestors]
        statements = [*self.roots, *convert_mechanisms(self.graph, mechanisms, {})]
        model = fit_base(replace(self._base, resolved=tuple(statements), queries=()))
        values = []
        for answer in model.answer_queries([s.Query(mean) for mean in means]):
            is_underflow = answer.value == 0 and answer.log_value is not None
            if answer.raise_if_refused().status != "ok" or not answer.exact or is_underflow or answer.value is None:
                raise DeclinedError(
                    "an incomplete table needs the distribution of its causes, which here is sampled, nonrobust, or "
                    "below 1e-308",
                    fix="give each belief about the effect a condition that fixes every direct cause",
                )
            values.append(answer.value)
        return values

    def _diagnose_beliefs(self, fit_base: FitFunction, error: UnmetBeliefsError) -> InputError:
        """Return the error for beliefs that another distribution of the causes would allow, or raise their conflict."""
        lines = tuple(x for x in self._base.resolved if x.position in error.positions and not isinstance(x, s.Cause))
        with suppress(DeclinedError):  # the beliefs are unmet in either case
            fit_base(replace(self._base, resolved=lines, queries=()))
        name = self.graph.format_item(error.effect)
        return InputError(
            f"no mechanism of `{name}` meets these statements with the distribution of its causes held fixed",
            error.positions,
            "state the distribution of the causes, or change it: a belief about an effect does not move its causes",
        )


def _is_prior(base: CheckedBase, statement: s.Resolved) -> bool:
    """Return whether `statement` is a belief about one item at a time, with few enough values for a table."""
    if not isinstance(statement, s.BeliefStatement):
        return False
    nodes = list(walk_tree(statement.body))
    items = {node for node in nodes if isinstance(node, Item)}
    means = [node for node in nodes if isinstance(node, s.Probability | s.ExpectationNode)]
    if len(items) != 1 or len(means) != 1 or means[0].given is not None:
        return False
    (item,) = items
    size = base.signature.get_sort(item).size if isinstance(item, logic.Apply) else 2
    has_binder = any(getattr(node, "variables", ()) for node in nodes if node is not means[0])
    return set(means[0].variables) <= set(item.arguments) and not has_binder and (size or MAX_VALUES + 1) <= MAX_VALUES


def _make_finite(base: CheckedBase, statement: s.Resolved) -> s.Resolved:
    """Return `statement` with a vanishing tolerance replaced by its limit. Decline one that counts an infinite sort."""
    for node in walk_tree(statement) if base.is_infinite else ():
        is_count = isinstance(node, s.CountNode | s.Proportion | s.SumNode) or getattr(node, "kind", "") == "exists!"
        if is_count and list_bound_variables(node, base.signature.infinite_sorts):
            message = "a mechanism in the limit cannot depend on a count or a proportion over an infinite domain"
            raise DeclinedError(message, statement.position, "give a --size")
    match statement:
        case s.BeliefStatement(s.Approx(left, right, None) as body):
            return replace(statement, body=s.Compare("=", left, right, position=body.position))
    return statement
