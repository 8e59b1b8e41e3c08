"""Reads a `TextTable` from a CSV file as spreadsheets save it, a workbook, a Parquet file or a data frame."""

import csv
import functools
import itertools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fomaxent.core import table_formats
from fomaxent.core.csv_table import HEAD_ROWS, TextTable
from fomaxent.core.deadline import check_deadline
from fomaxent.core.errors import InputError, Position
from fomaxent.core.files import MAX_FILE_MEGABYTES, PathLike, iter_text
from fomaxent.core.unicode_text import replace_no_break_spaces

_SEPARATORS = "\t;,"  # ties go to the first, since commas also stand inside numbers
_MAX_STREAMED_MEGABYTES = 2000
_MAX_BLANK_ROWS = 2**20  # the rows of a spreadsheet


def read_table(source: Any, names: Collection[str] = (), encoding: str | None = None) -> TextTable:
    """Read `source`, a path or a data frame. `names` are the expected columns, which help to find the header."""
    (table,) = iter_table_chunks(source, names, encoding, None)
    return table


def iter_table_chunks(
    source: Any, names: Collection[str], encoding: str | None, chunk_cells: int | None
) -> Iterator[TextTable]:
    """Yield the rows of `source` as tables with one header: a file in chunks of about `chunk_cells`, if it is set."""
    if isinstance(source, TextTable):
        yield source
    elif not isinstance(source, str | os.PathLike):
        yield _read_frame(source)
    elif str(source).lower().endswith(table_formats.PARQUET_EXTENSIONS):
        row_count = 0
        for batch in table_formats.iter_parquet_batches(source, chunk_cells):
            yield _read_frame(batch, str(source), row_count + 1)
            row_count += len(batch)
    else:
        chunks = _iter_cell_chunks(source, encoding, chunk_cells)
        head = next(chunks)
        yield (first := head.split_header(names))
        for chunk in chunks:
            padding = [[""] * len(chunk)] * (len(first.columns) - len(chunk.columns))
            table = replace(
                chunk, header=first.header, header_line=first.header_line, columns=(*chunk.columns, *padding)
            )
            table.check_rows(head.widths[head.lines.index(first.header_line)], is_first_chunk=False)
            yield replace(table, columns=table.columns[: len(first.columns)])


def read_cells(path: PathLike) -> TextTable:
    """Every row of a CSV file or a workbook that is not blank, with no header set apart. There is at least one."""
    (table,) = _iter_cell_chunks(path, None, None)
    return table


def _iter_cell_chunks(path: PathLike, encoding: str | None, chunk_cells: int | None) -> Iterator[TextTable]:
    file = str(path)
    if file.lower().endswith(".numbers"):
        raise InputError(f"{file} is a Numbers workbook", fix="export the sheet as CSV or as .xlsx")
    records: Iterable[tuple[int, list[str]]]
    if file.lower().endswith(table_formats.WORKBOOK_EXTENSIONS):
        separator, records = ",", enumerate(table_formats.read_first_sheet(path), 1)
    else:
        blocks = iter_text(path, encoding, chunk_cells and _MAX_STREAMED_MEGABYTES)
        # A whole table is read before it is parsed, so that an oversized one is refused before its rows are built.
        separator, records = _open_csv(file, blocks if chunk_cells else iter(list(blocks)))
    # One flat list, in which equal cells share a string, takes far less memory than a list for each row.
    cells: list[str] = []
    widths: list[int] = []
    lines: list[int] = []
    blank_rows: dict[int, int] = {}
    clean_cell = functools.cache(_clean_cell)
    for line, written in records:
        if not any(row := [*map(clean_cell, written)]):
            blank_rows[line] = len(row)
            if len(blank_rows) > _MAX_BLANK_ROWS:
                raise InputError(f"the limit is {_MAX_BLANK_ROWS:,} blank rows", Position(file, line), "delete them")
            continue
        if chunk_cells and len(lines) > HEAD_ROWS and len(lines) * len(row) >= chunk_cells:
            later = {blank: blank_rows.pop(blank) for blank in list(blank_rows) if blank > lines[-1]}
            yield replace(_split_columns(file, cells, widths, lines, separator, blank_rows), is_last_chunk=False)
            cells, widths, lines, blank_rows = [], [], [], later
            clean_cell.cache_clear()
        cells += row
        widths.append(len(row))
        lines.append(line)
    if not lines:
        raise InputError(f"{file} is empty")
    yield _split_columns(file, cells, widths, lines, separator, blank_rows)


def _open_csv(file: str, blocks: Iterator[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """Return the separator of the text in `blocks`, and its records, each with the number of its first line."""
    text, skipped = next(blocks), 0
    if stated := re.match(r"sep=([^\"\n ])\n", text):  # Excel's way to state the separator
        text, separator, skipped = text[stated.end() :], stated[1], 1
    else:
        head = [line for line in re.sub(r'"[^"]*"', "", text).split("\n") if not line.startswith("#")]
        separator = max(_SEPARATORS, key=lambda mark: _score_separator(head[:HEAD_ROWS], mark))

    def iter_lines() -> Iterator[str]:
        pieces: list[str] = []  # of a line that spans blocks
        for block in itertools.chain([text], blocks):
            check_deadline()
            *ended, rest = block.split("\n")
            if ended:
                ended[0], pieces = "".join([*pieces, ended[0]]), []
                yield from [line + "\n" for line in ended]
            pieces.append(rest)
            if len(pieces) > MAX_FILE_MEGABYTES + 1:
                raise InputError(f"a line of {file} is over the limit of {MAX_FILE_MEGABYTES} MB")
        yield from filter(None, ["".join(pieces)])

    def iter_records() -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_MEGABYTES * 2**20))
        reader, line = csv.reader(iter_lines(), delimiter=separator, skipinitialspace=True, strict=True), skipped + 1
        try:
            for row in reader:
                yield line, row
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            fix = 'close each quote just before the separator, and write a quote inside quotes as ""'
            raise InputError(f"this row is not valid CSV: {error}", Position(file, line), fix) from None

    return separator, iter_records()


def _split_columns(
    file: str, cells: list[str], widths: list[int], lines: list[int], separator: str, blank_rows: Mapping[int, int]
) -> TextTable:
    """`cells` has the rows one after another."""
    max_width = max(widths)
    if max_width * len(lines) > 20 * len(cells) + 10_000:  # padding the others would take memory out of all proportion
        raise InputError(
            f"this row has {max_width} cells, far more than the rest", Position(file, lines[widths.index(max_width)])
        )
    if len(cells) < max_width * len(lines):
        spans = itertools.pairwise(itertools.accumulate(widths, initial=0))
        cells = [cell for start, stop in spans for cell in cells[start:stop] + [""] * (max_width - stop + start)]
    columns = tuple(cells[index::max_width] for index in range(max_width))
    return TextTable(file, (), columns, lines, widths, separator, blank_rows=blank_rows)


def _score_separator(lines: Sequence[str], separator: str) -> tuple[int, int, bool]:
    """How many lines hold the separator, and how many of them hold it equally often. A lone column takes commas."""
    counts = Counter(line.count(separator) for line in lines if separator in line)
    return counts.total(), max(counts.values(), default=0), not counts and separator == ","


def _clean_cell(cell: str) -> str:
    return replace_no_break_spaces(unicodedata.normalize("NFC", cell)).strip()


def _read_frame(frame: Any, file: str = "<data frame>", first_row: int = 1) -> TextTable:
    """Every row is kept, so that results line up with the frame."""
    titles, columns, first_null_rows = [], [], {}
    clean_cell = functools.cache(_clean_cell)
    for index, (title, values) in enumerate(table_formats.iter_frame_columns(frame)):
        titles.append(clean_cell(str(title)))
        columns.append(["" if value is None else clean_cell(str(value)) for value in values])
        if None in values and hasattr(frame, "iloc"):
            first_null_rows[index] = values.index(None)
    row_count = len(columns[0]) if columns else 0
    lines, widths = range(first_row, first_row + row_count), [len(titles)] * row_count
    return TextTable(file, tuple(titles), tuple(columns), lines, widths, ",", 0, first_null_rows=first_null_rows)
