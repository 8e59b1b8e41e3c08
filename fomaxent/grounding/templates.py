"""Groups formulas that differ only in their ground atoms, which a shared template replaces by placeholders."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from fomaxent.core import logic
from fomaxent.core.deadline import check_deadline
from fomaxent.core.logic import Apply, Atom, Count, Node, Term
from fomaxent.core.world_space import Indices
from fomaxent.grounding.bindings import Bindings
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.evidence import match_entry


def group_by_template(entries: EntryIndex, counts: Iterable[Count]) -> Iterator[tuple[Count, Indices, Bindings]]:
    """Yield each template, the indices of its instances in `counts`, and the entries of its placeholders."""
    symbols = entries.vocabulary.symbols

    def abstract_entry[T: (Atom, Apply)](leaf: T) -> T:
        if (entry := match_entry(leaf)) is None:
            return replace(leaf, arguments=tuple(map(abstract_term, leaf.arguments)))
        placeholder = type(leaf)(f"{symbols[leaf.symbol].result or ''}#{len(found)}")
        found[placeholder] = entries.find_entries(*entry)
        return placeholder

    def abstract_term(term: Term) -> Term:
        return abstract_entry(term) if isinstance(term, Apply) else term

    instances: dict[tuple[Count, tuple[Node, ...]], list[list[int]]] = {}  # constant folding may drop a placeholder
    for index, count in enumerate(counts):
        check_deadline()
        found: dict[Node, int] = {}
        template = Count(count.variables, logic.map_atomic(count.body, abstract_entry, abstract_term))
        instances.setdefault((template, tuple(found)), []).append([index, *found.values()])
    for (template, placeholders), rows in instances.items():
        indices, *columns = np.array(rows, np.int64).T
        yield template, indices, Bindings(len(rows), dict(zip(placeholders, columns, strict=True)))
