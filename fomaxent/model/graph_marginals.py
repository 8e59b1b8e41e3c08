"""The rows of `marginals` for a sampled model, from one run over its factor graph."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fomaxent.core.errors import InconsistentError
from fomaxent.core.logic import Individual
from fomaxent.core.problem import Symbol
from fomaxent.core.world_space import Indices
from fomaxent.engines.sample.graph.marginal_estimates import MarginalEstimates
from fomaxent.grounding.entries import EntryIndex
from fomaxent.language.signature import Signature, get_labels
from fomaxent.model.marginal_table import Marginal, make_marginal
from fomaxent.model.marginals import DirectMarginals, build_evidence_error

if TYPE_CHECKING:
    from fomaxent.model.world_model import WorldModel

_UNCONVERGED = "the chains disagree, or the interval is still wide; give --timeout to sample for longer"


def compute_sampled_marginals(model: WorldModel, symbols: Sequence[Symbol]) -> DirectMarginals | None:
    """Return None where the symbols must be queried: the beliefs were fitted by sampling, or the model is small."""
    group = model.find_sampled_group([symbol.name for symbol in symbols])
    if not group:
        return None
    sampler = model.get_group_sampler(group)
    sampled = [symbol for symbol in symbols if symbol.name in sampler.problem.vocabulary.symbols]
    try:
        found = sampler.compute_marginals([symbol.name for symbol in sampled], model.evidence)
    except InconsistentError:
        raise build_evidence_error(model.base) from None
    if found is None:
        return None
    rows = {x.name: _iter_rows(model.base.signature, x, sampler.graph.entries, *found) for x in sampled}
    return DirectMarginals(model.engine, rows)


def _iter_labels(signature: Signature, sorts: Sequence[str], arguments: Indices) -> Iterator[tuple[int, list[str]]]:
    """Yield the index and the names of each row of `arguments`, keeping one of the rows that differ in unnamed ones."""
    names = [signature.sorts[sort].names for sort in sorts]
    surplus = (arguments - [len(each) for each in names]).max(axis=1, initial=-1)
    seen: set[tuple[str, ...]] = set()
    for index in np.flatnonzero(surplus < len(sorts)).tolist():
        row = arguments[index].tolist()
        if surplus[index] < 0:
            yield index, [known[individual] for known, individual in zip(names, row, strict=True)]
        elif tuple(labels := get_labels(signature, map(Individual, sorts, row, strict=True))) not in seen:
            seen.add(tuple(labels))
            yield index, labels


def _iter_rows(
    signature: Signature, symbol: Symbol, unconditioned: EntryIndex, entries: EntryIndex, estimates: MarginalEstimates
) -> Iterator[Marginal]:
    """An atom has a row if it is open in `unconditioned`. `estimates` are for the open `entries`."""
    arguments, sorts = unconditioned.list_arguments(symbol.name), symbol.arguments
    if symbol.result is None:
        arguments = arguments[unconditioned.codes[unconditioned.slices[symbol.name]] >= 0]
        values = np.ones(len(arguments), np.int64)
    else:
        size = signature.sorts[symbol.result].size or 0
        values, arguments = np.tile(np.arange(size), len(arguments)), arguments.repeat(size, axis=0)
    codes = np.broadcast_to(entries.codes[entries.find_entries(symbol.name, arguments.T)], len(values))
    offsets = np.append(0, np.cumsum(entries.cardinalities))[np.maximum(codes, 0)]
    if symbol.result is not None:
        arguments, sorts = np.column_stack([arguments, values]), (*sorts, symbol.result)
    for index, labels in _iter_labels(signature, sorts, arguments):
        if codes[index] < 0:
            yield make_marginal(symbol, labels, float(~codes[index] == values[index]))
            continue
        probability, half_width, is_converged = (part.item(offsets[index] + values[index]) for part in estimates)
        if is_converged:
            interval = (max(0.0, probability - half_width), min(1.0, probability + half_width)) if half_width else None
            yield make_marginal(symbol, labels, probability, interval=interval)
        else:
            yield make_marginal(symbol, labels, None, status="unconverged", note=_UNCONVERGED)
