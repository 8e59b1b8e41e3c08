"""Any exactly fitted finite model as a network, for the writers."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fomaxent.causal.compilation import CompiledBase
from fomaxent.core import logic
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.logic import Item
from fomaxent.core.network import Network
from fomaxent.core.problem import Vocabulary
from fomaxent.core.world_space import Floats, Indices, build_counting_problem
from fomaxent.engines.compile.clique_tree import ScopedFactor, eliminate_variables
from fomaxent.engines.compile.elimination_order import find_order
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.factor_graph import FactorGraph, merge_log_potentials
from fomaxent.grounding.limits import Budget
from fomaxent.grounding.tabulation import build_factor_graph
from fomaxent.io.frozen_model import freeze_model
from fomaxent.io.networks.builder import MAX_CELLS
from fomaxent.language.printer import format_call
from fomaxent.model import FittedModel
from fomaxent.model.network_model import NetworkModel

type _Factor = tuple[tuple[int, ...], Floats]  # a scope, and the logarithms of a table

MAX_VARIABLES = 100_000
_MAX_GATE_CELLS = 2**16
_MAX_LOG = 700
_ROUNDING = 1e-12  # of a logarithm


def extract_network(model: FittedModel, is_directed: bool) -> Network:
    """Return the distribution of `model` over its ground atoms and function entries; as a DAG if `is_directed`."""
    if observations := model.base.observations:
        message = "a network file holds no evidence"
        raise InputError(message, observations[0].position, "write the model without its observations")
    if isinstance(model, NetworkModel) and model.network.is_directed >= is_directed:
        return model.network
    with limit_time(model.options.timeout):
        ranks: list[int] = []
        if isinstance(model, NetworkModel):
            names, states = model.network.names, model.network.states
            with np.errstate(divide="ignore"):
                factors = list(zip(model.network.scopes, map(np.log, model.network.tables), strict=True))
        else:
            vocabulary, items, factors = _ground_model(model)
            names = [_format_item(vocabulary, item) for item in items]
            states = [vocabulary.list_value_labels(item.symbol) for item in items]
            if isinstance(model.base, CompiledBase):
                ranks = list(map(model.base.network.graph.get_rank, items))
        if is_directed:
            factors = _orient_factors(factors, list(map(len, states)), ranks or [0] * len(names))
    if any(np.abs(table[table > -np.inf]).max(initial=0) > _MAX_LOG for _, table in factors):
        raise DeclinedError(f"a table has a factor beyond exp(±{_MAX_LOG}), which a network file cannot hold")
    return Network(names, states, [scope for scope, _ in factors], [np.exp(x) for _, x in factors], is_directed)


def _ground_model(model: FittedModel) -> tuple[Vocabulary, list[Item], list[_Factor]]:
    """Return the ground atoms and function entries, in the order of declaration, and the factors over them."""
    problem = freeze_model(model)
    vocabulary = problem.vocabulary.restrict_to(model.base.signature.symbols)
    if (count := vocabulary.count_all_entries()) > MAX_VARIABLES:
        raise DeclinedError(f"the network would have {count:,} variables; the limit is {MAX_VARIABLES:,}")
    job = build_counting_problem(problem)
    graph = build_factor_graph(EntryIndex(vocabulary, {}), job.facts, job.features, job.sources)
    items = [
        symbol.make_ground_item(row)
        for name, symbol in vocabulary.symbols.items()
        for row in graph.entries.list_arguments(name).tolist()
    ]
    # The graph has no variable for an entry with one value.
    item_indices = np.flatnonzero([vocabulary.count_values(item.symbol) > 1 for item in items])
    groups = graph.iter_log_potentials(build_prior(job, problem).astype(np.float64))
    factors = _inline_gates(graph, merge_log_potentials(groups).items())
    return vocabulary, items, [(tuple(item_indices[list(scope)].tolist()), table) for scope, table in factors]


def _inline_gates(graph: FactorGraph, factors: Iterable[_Factor]) -> Iterator[_Factor]:
    """Yield `factors` over entries alone. A gate is replaced by its truth table over the entries that it reads."""
    sizes: list[int] = graph.cardinalities.tolist()
    gates: dict[int, ScopedFactor[Indices]] = {}
    budget = Budget(MAX_CELLS, "table cells", "write .kb")

    def align_values(variables: Sequence[int]) -> tuple[tuple[int, ...], list[Indices]]:
        """Return the entries that determine `variables`, and the value of each variable as an array over them."""
        inputs = [gates.get(variable) or ((variable,), np.arange(sizes[variable])) for variable in variables]
        union = tuple(sorted({entry for scope, _ in inputs for entry in scope}))
        if (cell_count := math.prod(sizes[entry] for entry in union)) > _MAX_GATE_CELLS:
            raise DeclinedError(
                f"a count, a quantifier or a nested function reads {len(union):,} variables, and a table in a network "
                f"file may have {_MAX_GATE_CELLS:,} cells",
                fix="write .kb",
            )
        budget.charge(cell_count)
        return union, [table.reshape([sizes[x] if x in scope else 1 for x in union]) for scope, table in inputs]

    for layer in graph.gates:
        for gate, low, high, span in zip(
            layer.outputs.tolist(), layer.low, layer.high, layer.list_spans(), strict=True
        ):
            scope, arrays = align_values(layer.variables[span].tolist())
            terms = zip(arrays, layer.values[span], layer.coefficients[span], strict=True)
            sums: Indices = np.asarray(sum(coefficient * (array == value) for array, value, coefficient in terms))
            gates[gate] = scope, ((low <= sums) & (sums <= high)).astype(np.int64)
    for scope, table in factors:
        if gates.keys().isdisjoint(scope):
            yield scope, table
        else:
            entries, arrays = align_values(scope)
            yield entries, table[tuple(arrays)]


def _format_item(vocabulary: Vocabulary, item: Item) -> str:
    individuals = [term for term in item.arguments if isinstance(term, logic.Individual)]
    return format_call(item.symbol, [vocabulary.sorts[x.sort].get_label(x.index) for x in individuals])


def _orient_factors(factors: Sequence[_Factor], sizes: Sequence[int], ranks: Sequence[int]) -> list[_Factor]:
    """Return each variable's log conditional, by bucket elimination in descending order of `ranks`.

    A message loses the axes along which it is constant, so the mechanisms of a causal model come out as they are.
    """
    scopes = [*(scope for scope, _ in factors), *zip(range(len(sizes)))]
    order = find_order(scopes, lambda variable: math.log2(sizes[variable]), 500).variables or range(len(sizes))
    conditionals: dict[int, _Factor] = {}
    cell_count = 0

    def process_bucket(variable: int, bucket: list[ScopedFactor[Floats]]) -> _Factor:
        nonlocal cell_count
        family = [*sorted({other for scope, _ in bucket for other in scope} - {variable}), variable]
        shape = [sizes[other] for other in family]
        if (cell_count := cell_count + math.prod(shape)) > MAX_CELLS:
            raise DeclinedError(f"the directed network has over {MAX_CELLS:,} numbers, the limit", fix="write .uai")
        product = np.zeros(shape)
        for scope, table in bucket:
            aligned = table.transpose(np.argsort([family.index(other) for other in scope]).tolist())
            product += aligned.reshape([sizes[other] if other in scope else 1 for other in family])
        message = np.logaddexp.reduce(product, -1, keepdims=True)
        product = np.where(message > -np.inf, product, 0)  # impossible parents get a uniform row
        conditionals[variable] = tuple(family), product - np.logaddexp.reduce(product, -1, keepdims=True)
        for axis in range(len(family)):
            if np.allclose(message, first := message.take([0], axis), 0, _ROUNDING):
                message = first
        return tuple(x for x, size in zip(family, message.shape, strict=True) if size > 1), message.squeeze()

    eliminate_variables(sorted(order, key=lambda variable: -ranks[variable]), factors, process_bucket)
    return [conditionals[variable] for variable in range(len(sizes))]
