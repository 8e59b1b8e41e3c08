"""Learns a base from a table that has no template, and writes it as text."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np

from fomaxent.core.blocks import Scope
from fomaxent.core.csv_table import UNKNOWN, TextTable, get_title_key
from fomaxent.core.errors import InputError, IntractableError
from fomaxent.core.fresh_names import extend_name
from fomaxent.core.result_table import format_cell
from fomaxent.core.world_space import Floats, Indices
from fomaxent.language import unparse_node
from fomaxent.language.declarations import make_individual
from fomaxent.language.lexer import is_identifier
from fomaxent.language.printer import format_name
from fomaxent.learning.attributes import MAX_VALUES, Attribute, infer_attribute
from fomaxent.learning.estimates import SampleEstimate
from fomaxent.learning.frequency_tables import is_count_title, is_unique_key, reject_frequency_column
from fomaxent.learning.ranges import read_floats
from fomaxent.learning.results import Learned, LearnedStatistic, format_provenance
from fomaxent.learning.structure import learn_potentials

MAX_TOTAL_VALUES = 3000  # in all columns; the search holds a matrix of their pairs


def learn_table_base(
    table: TextTable, counts: Indices, count_column: int | None, target_column: int | None, may_be_frequencies: bool
) -> Learned:
    """Return a base over the columns of `table`, other than `count_column`. Each of the rows' `counts` is positive.

    With `may_be_frequencies`, a table that looks like a cross-tabulation is an error.
    """
    attributes: dict[int, Attribute] = {}
    omitted: dict[int, str] = {}
    for column in table.get_unused_columns([count_column]):
        if table.header[column]:
            table.find_column(table.header[column])  # rejects a duplicate
        found = infer_attribute(table, column, counts, column == target_column)
        if isinstance(found, str):
            omitted[column] = found
        else:
            attributes[column] = found
    if target_column is not None and (target_column not in attributes or attributes[target_column].omitted_count):
        message = (
            f"the target {table.header[target_column]} must have from 2 to {MAX_VALUES} distinct values, or be numeric"
        )
        raise InputError(message, table.get_position(None, target_column))
    if may_be_frequencies:
        _reject_cross_tabulation(table, attributes, target_column)
    titles = table.get_titles(omitted)
    reasons = ", ".join(f"{title} ({reason})" for title, reason in zip(titles, omitted.values(), strict=True))
    if not attributes:
        raise InputError(f"no column can be learned: {reasons}", table.get_position(None))
    if (value_count := sum(len(attribute.labels) for attribute in attributes.values())) > MAX_TOTAL_VALUES:
        message = f"the columns have {value_count:,} values in all; the limit is {MAX_TOTAL_VALUES:,}"
        raise IntractableError(message, table.get_position(None), "delete some columns, or write a template")

    target_index = None if target_column is None or len(attributes) == 1 else list(attributes).index(target_column)
    writer = _BaseWriter(table, attributes, counts)
    lines = [format_provenance(int(counts.sum()), table.file)]
    lines += [f"# Left out: {format_cell(reasons)}."] if omitted else []
    lines += writer.format_columns(target_index)
    lines += writer.format_weights(learn_potentials(writer.attributes, counts, target_index), target_index)
    return Learned("\n".join(lines) + "\n", tuple(writer.statistics), tuple(titles))


def _reject_cross_tabulation(table: TextTable, attributes: Mapping[int, Attribute], target: int | None) -> None:
    """In a cross-tabulation the count is the only measurement, and the other columns identify the row."""
    measured = [column for column, x in attributes.items() if x.is_ranged or is_count_title(x.title)]
    keys = [column for column in attributes if column not in measured]
    if len(measured) != 1 or measured == [target] or not keys or attributes[measured[0]].means is None:
        return
    if is_unique_key(table, keys) and not (np.nan_to_num(read_floats(table, measured[0])) % 1).any():
        reject_frequency_column(table, keys)


class _BaseWriter:
    """Formats a constant for each attribute, its marginal as beliefs, and the potentials as weights."""

    def __init__(self, table: TextTable, attributes: Mapping[int, Attribute], counts: Indices) -> None:
        self.attributes, self.counts = list(attributes.values()), counts
        self.statistics: list[LearnedStatistic] = []
        self.values = [[unparse_node(make_individual(label)) for label in x.labels] for x in self.attributes]
        taken = {label for attribute in self.attributes for label in attribute.labels}
        self.symbols = [_choose_symbol(table, column, taken) for column in attributes]
        self.sorts: list[str] = []
        for attribute in self.attributes:
            sort = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", attribute.title))
            sort = sort if is_identifier(sort) and len(sort) > 1 else f"Values{sort * is_identifier('V' + sort)}"
            sort = extend_name(f"{sort}Values" if sort in taken and not sort.endswith("Values") else sort, taken)
            taken.add(sort)
            self.sorts.append(sort)

    def _format_literal(self, variable: int, value: int) -> str:
        return f"{format_name(self.symbols[variable])} = {self.values[variable][value]}"

    def _count_cases(self, scope: Scope) -> Indices:
        """Return the contingency table of the rows in which all of `scope` is known."""
        codes = np.array([self.attributes[variable].codes for variable in scope])
        is_known, shape = (codes != UNKNOWN).all(axis=0), [len(self.values[variable]) for variable in scope]
        cells = np.ravel_multi_index(tuple(codes[:, is_known]), shape)
        return np.bincount(cells, self.counts[is_known], np.prod(shape)).astype(np.int64).reshape(shape)

    def format_columns(self, target: int | None) -> Iterator[str]:
        for variable, attribute in enumerate(self.attributes):
            yield ""
            # Only the spaces between values may become line breaks.
            text = ", ".join(value.replace(" ", "\0") for value in self.values[variable])
            names = textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False)
            listed = "\n    ".join(names).replace("\0", " ")
            yield f"domain {self.sorts[variable]} = {{{listed}}}" + " or unknown" * (not attribute.is_ranged)
            yield f"constant {format_name(self.symbols[variable])}: {self.sorts[variable]}"
            if variable == target:  # a belief about its marginal would override the intercept of its regression
                continue
            totals = self._count_cases((variable,))
            case_count, commonest = int(totals.sum()), int(totals.argmax())
            for value, total in enumerate(totals.tolist()):
                statistic = f"P({self._format_literal(variable, value)})"
                estimate = SampleEstimate(Fraction(total), case_count, int(self.counts.sum()) - case_count, None)
                self.statistics.append(LearnedStatistic(statistic, estimate))
                # One value is left to follow from the others, so that any of them can be edited alone.
                line = f"{statistic} = {total}/{case_count}"
                yield f"# {line}, the remainder" if value == commonest else line
            if attribute.omitted_count:
                yield f"# {attribute.omitted_count:,} rarer values count as unknown."

    def format_weights(self, potentials: Mapping[Scope, Floats], target: int | None) -> Iterator[str]:
        yield from ["", "# Associations. A weight w multiplies the odds of its formula by e^w."] * bool(potentials)
        for scope in sorted(potentials, key=lambda scope: (target not in scope, len(scope), scope)):
            table, totals = potentials[scope].round(2), self._count_cases(scope)
            yield ""
            for cell in map(tuple, np.argwhere(table).tolist()):
                formula = " and ".join(map(self._format_literal, scope, cell, strict=True))
                yield f"weight {table[cell]:g}: {formula}  # {totals[cell]} of {np.sum(totals[cell[:-1]])}"


def _choose_symbol(table: TextTable, column: int, taken: set[str]) -> str:
    """Return a name outside `taken` that `score` matches to the column, and add it to `taken`."""
    title = table.header[column]
    key, plain = get_title_key(title), re.sub(r"[\s-]+", "_", title)
    symbol = plain if is_identifier(plain) and get_title_key(plain) == key else title
    if list(map(get_title_key, table.header)).count(key) > 1:  # such columns match only their exact names
        symbol = title
    symbol = extend_name(symbol, taken)
    taken.add(symbol)
    return symbol
