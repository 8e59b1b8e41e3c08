"""Batch inference: one conditional query for each row of a table, from one fit."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from fomaxent.core import logic
from fomaxent.core.csv_table import get_title_key
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import InputError
from fomaxent.core.fresh_names import make_fresh_names
from fomaxent.core.table_reader import iter_table_chunks
from fomaxent.language import CheckedBase, syntax, traversal, unparse_node
from fomaxent.language.declarations import make_individual
from fomaxent.language.parser import parse_query
from fomaxent.language.printer import format_name
from fomaxent.language.signature import Signature, get_reserved_names
from fomaxent.learning.columns import Dataset
from fomaxent.learning.cross_validation import HeldOutScore
from fomaxent.learning.row_answers import RowQueries, answer_rows
from fomaxent.learning.scores import Scores, get_distributions
from fomaxent.learning.table_encoder import TableEncoder
from fomaxent.model import FittedModel
from fomaxent.model.compound import is_compound
from fomaxent.model.fitted_model import get_general_model
from fomaxent.model.interventions import find_common_intervention, intervene_model, split_intervention

_READ_CELLS = 300_000  # held as text at a time


def score_column(model: FittedModel, data: Any, column: str, encoding: str | None = None) -> Scores:
    """Score the distribution of the symbol that `column` is named after."""
    signature = model.base.signature
    name = _find_symbol(str(column), signature)
    if name is None or len(signature.symbols[name].arguments) > 1:
        names = [name for name, symbol in signature.symbols.items() if len(symbol.arguments) < 2]
        raise InputError(f"the base has no column {column}", fix=f"choose one of {', '.join(names[:30])}")
    return score_table(model, data, format_name(name), encoding=encoding)


def score_table(
    model: FittedModel, data: Any, query: str, *, keep_target: bool = False, encoding: str | None = None
) -> Scores:
    """Answer the query once for each row of a table, given the row's cells that are not empty.

    If the query asks for one of the columns, that column is not evidence, unless `keep_target` is set.
    """
    with limit_time(model.options.timeout):
        model = get_general_model(model)
        base = model.base
        chunks = iter_table_chunks(data, base.signature.symbols, encoding, _READ_CELLS)
        dataset = Dataset.from_table(next(chunks).restore_blank_rows(), base.signature)
        written, categories = _expand_query(_parse_query_or_title(query, base), base.signature)
        texts = tuple(unparse_node(each).removeprefix("? ") for each in written)
        resolved = [base.resolve_query(text) for text in texts]
        body = resolved[0].body
        if resolved[0].variables or not isinstance(body, syntax.Probability | syntax.ExpectationNode):
            fix = "ask for a formula, such as flies(x); a category, such as kind(x); or E(...)"
            raise InputError("a score is one probability or one expectation", resolved[0].position, fix)

        if is_compound(resolved[0]) and (common := find_common_intervention(resolved[0])):
            model = intervene_model(model, common[0], resolved[0].position)
            resolved = [split_intervention(query)[1] for query in resolved]

        subject_term = dataset.find_subject(resolved[0], resolved[0].position)
        nodes = (node for node in traversal.walk_tree(body.body) if node != subject_term)
        asked = {node.symbol for node in nodes if isinstance(node, logic.Item)}
        asked = asked if len(asked) == 1 and not keep_target else set()
        target = next(iter(asked & dataset.columns.keys()), None)
        dataset.check_unused_columns(asked)
        is_atom = isinstance(body.body, logic.Atom) and len(body.body.arguments) < 2
        encoder = TableEncoder(base, dataset, target, categories or ("no", "yes") * is_atom)
        leaves, cells = encoder.encode_chunks(chunk.restore_blank_rows() for chunk in chunks)
        values, statuses, intervals = answer_rows(RowQueries(model, dataset, resolved, subject_term, leaves, cells))
    metrics = None
    if encoder.labels:
        distributions = get_distributions(values, bool(categories))
        metrics = HeldOutScore.from_predictions(distributions, np.concatenate(encoder.labels))
    table = encoder.table
    index = (data.index, len(table.header) - data.shape[1]) if hasattr(data, "iloc") else (None, 0)
    columns = tuple(dataset.columns[name] for name in encoder.evidence)
    title = None if target is None else table.header[dataset.columns[target]]
    unseen = {title: dict(counter.most_common()) for title, counter in encoder.unseen.items()}
    summary = metrics, unseen, encoder.value_labels
    return Scores(texts, values, statuses, table, columns, title, categories, intervals, *summary, *index)


def _find_symbol(title: str, signature: Signature) -> str | None:
    similar = (name for name in signature.symbols if get_title_key(name) == get_title_key(title))
    return title if title in signature.symbols else next(similar, None)


def _parse_query_or_title(text: str, base: CheckedBase) -> syntax.Query:
    """Parse `text`. If it is no valid query about a symbol, it may be a column's title, such as `chest pain`."""
    if (name := _find_symbol(text, base.signature)) is not None:
        with contextlib.suppress(InputError):
            if traversal.collect_symbols(base.resolve_query(text)):
                return parse_query(text)
        text = format_name(name)
    return parse_query(text)


def _expand_query(query: syntax.Query, signature: Signature) -> tuple[list[syntax.Query], tuple[str, ...]]:
    """`flies` stands for `flies(x)`, and a category for one query per value, which are returned too."""
    body = query.body
    if not isinstance(body, syntax.Name) or body.text not in signature.symbols:
        return [query], ()
    symbol = signature.symbols[body.text]
    if len(symbol.arguments) == 1 and not body.arguments:
        body = replace(body, arguments=(syntax.Name(make_fresh_names(1, get_reserved_names(signature))[0]),))
    sort = signature.sorts.get(symbol.result or "")
    if sort is None or len(sort.names) != sort.size:
        return [replace(query, body=body)], ()
    return [replace(query, body=syntax.Compare("=", body, make_individual(name))) for name in sort.names], sort.names
