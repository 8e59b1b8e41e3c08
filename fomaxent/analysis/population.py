"""Synthetic populations: draws from a model as a table, with a row for each draw and a column for each variable."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.analysis import integerization
from fomaxent.analysis.preconditions import require_possible_evidence
from fomaxent.analysis.worlds import MAX_ENTRIES, WorldFormatter, iter_draws, resolve_seed
from fomaxent.core.deadline import check_deadline, limit_time
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.extras import import_extra
from fomaxent.core.problem import Vocabulary, is_auxiliary
from fomaxent.core.result_table import CaptionedTabular, Row, format_csv
from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration, FactorGraphTree, sample_states
from fomaxent.grounding.factor_graph import merge_log_potentials
from fomaxent.model import WorldModel
from fomaxent.model.posterior_tree import build_posterior_tree

MAX_COLUMNS = 100_000
MAX_VALUES = 1_000_000  # of one column
MAX_CELLS = 2 * 10**9  # rows times columns, at one or two bytes each
MAX_MATCHED_CELLS = 100_000_000  # rows times the variables and margins, at eight bytes each
_CHUNK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Population(CaptionedTabular):
    """Draws from a model. `max_residual`, if the margins were matched, is the largest miss of one, in rows."""

    columns: tuple[str, ...]
    labels: tuple[Sequence[str], ...]  # by column: the text of each value
    codes: NDArray[Any]  # columns by rows: indices into `labels`
    seed: int
    max_residual: float | None = None

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def get_caption(self) -> str:
        caption = f"{len(self):,} rows drawn with seed {self.seed}"
        if self.max_residual is None:
            return caption
        return f"{caption}; the largest residual of a margin is {round(self.max_residual, 3):g} rows"

    def _iter_chunks(self, labels: Sequence[Sequence[str]]) -> Iterator[Iterator[tuple[str, ...]]]:
        """Yield the rows with `labels` for their values, a few thousand at a time."""
        arrays = [np.array(texts, object) for texts in labels]
        step = 1 + _CHUNK_CELLS // 10 // max(1, len(labels))
        for chunk in np.split(self.codes, range(step, len(self), step), axis=1):
            yield zip(*(texts[codes].tolist() for texts, codes in zip(arrays, chunk, strict=True)), strict=True)

    def iter_csv(self) -> Iterator[str]:
        """Yield the CSV text in pieces. Each label is quoted once, however many rows have it."""
        yield format_csv(self.columns, ())
        quote = functools.cache(lambda text: format_csv([text], ()).removesuffix("\n"))
        for rows in self._iter_chunks([list(map(quote, texts)) for texts in self.labels]):
            yield "\n".join(map(",".join, rows)) + "\n"

    def to_csv(self) -> str:
        return "".join(self.iter_csv())

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        return self.columns, [row for rows in self._iter_chunks(self.labels) for row in rows]

    def to_frame(self) -> Any:
        """Return a pandas data frame of categorical columns."""
        pandas = import_extra("pandas", "frames")
        columns = map(pandas.Categorical.from_codes, self.codes, self.labels, strict=True)
        return pandas.DataFrame(dict(zip(self.columns, columns, strict=True)))

    def to_json(self) -> dict[str, Any]:
        rows = self.tabulate()[1]
        return {"columns": self.columns, "rows": rows, "seed": self.seed, "max_residual": self.max_residual}


def draw_population(model: WorldModel, size: int, seed: int | None = None, match_margins: bool = False) -> Population:
    """Draw `size` rows given the evidence: independently, or so that their counts meet the margins of the beliefs."""
    vocabulary = model.vocabulary
    entry_count = vocabulary.count_all_entries()
    if size < 1:
        raise InputError(f"the number of rows must be at least 1; got {size}")
    if entry_count > MAX_COLUMNS or size * entry_count > MAX_CELLS:
        limits = f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:.0e} cells"
        raise DeclinedError(f"the table would have {size:,} rows and {min(entry_count, 1e300):.6g} columns; {limits}")
    seed = resolve_seed(model, seed)
    rng, max_residual = np.random.default_rng(seed), None
    value_count = max(map(vocabulary.count_values, vocabulary.symbols), default=2)
    if value_count > MAX_VALUES:
        raise DeclinedError(f"a column would have {value_count:,} values; the limit is {MAX_VALUES:,}")
    codes = np.empty((entry_count, size), np.min_scalar_type(-value_count))
    with limit_time(model.options.timeout):
        require_possible_evidence(model)
        try:
            tree, theta, margin_scopes = build_posterior_tree(model, with_beliefs=match_margins)
        except DeclinedError as refusal:
            if match_margins:
                raise DeclinedError(f"matching margins needs a junction tree: {refusal.message}") from None
            _draw_from_engines(model, codes, seed)
        else:
            calibration = tree.calibrate(theta)
            entry_codes = np.concatenate(
                [np.zeros(0, np.int64), *map(tree.graph.entries.read_dense_codes, vocabulary.symbols)]
            )
            if match_margins:
                states, max_residual = _draw_matched_states(tree, calibration, theta, margin_scopes, size, rng)
                _decode_states(entry_codes, states, codes)
            else:
                step = 1 + _CHUNK_CELLS // max(1, len(tree.tree.cardinalities))
                for chunk in np.split(codes, range(step, size, step), axis=1):
                    _decode_states(entry_codes, sample_states(calibration, chunk.shape[1], rng), chunk)
    columns = list(_describe_columns(vocabulary))
    titles = tuple(title for title, _ in columns if title is not None)
    labels = tuple(texts for title, texts in columns if title is not None)
    shown = codes if len(titles) == len(columns) else codes[[title is not None for title, _ in columns]]
    return Population(titles, labels, shown, seed, max_residual)


def _describe_columns(vocabulary: Vocabulary) -> Iterator[tuple[str | None, Sequence[str]]]:
    """Yield each entry's title, which is None for one that the user did not declare, and its values' texts."""
    formatter = WorldFormatter(vocabulary)
    for name in vocabulary.symbols:
        labels = vocabulary.list_value_labels(name)
        for index in np.ndindex(vocabulary.get_shape(name)):
            yield None if is_auxiliary(name) else formatter.format_entry(name, index) if index else name, labels


def _draw_matched_states(
    tree: FactorGraphTree,
    calibration: DenseCalibration,
    theta: Floats,
    margin_scopes: Sequence[Indices],
    size: int,
    rng: np.random.Generator,
) -> tuple[Indices, float]:
    """Draw by systematic sampling, which meets the margins of a decomposable model, and mend the rest by search."""
    stated = {tuple(scope) for scopes in margin_scopes for scope in scopes.tolist()}
    if size * (len(stated) + len(tree.tree.cardinalities)) > MAX_MATCHED_CELLS:
        counts = f"{size:,} rows of {len(tree.tree.cardinalities):,} variables to {len(stated):,} margins"
        raise DeclinedError(f"matching {counts} needs more than {MAX_MATCHED_CELLS:.0e} cells, the limit")
    marginals = calibration.compute_factor_log_marginals()
    targets = {
        scope: size * np.exp(marginals[group][index, ..., 0])
        for group, scopes in enumerate(tree.tree.scopes)
        for index, scope in enumerate(map(tuple, scopes.tolist()))
        if scope in stated
    }
    potentials = merge_log_potentials(zip(tree.tree.scopes, tree.build_log_tables(theta), strict=True))
    states = sample_states(calibration, size, rng, is_systematic=True)
    return states, integerization.match_margins(states, targets, potentials, rng)


def _decode_states(entry_codes: Indices, states: Indices, codes: NDArray[Any]) -> None:
    """Fill `codes`, which has a row for each of `entry_codes`, from the evidence and from `states`."""
    check_deadline()
    is_open = entry_codes >= 0
    codes[~is_open] = ~entry_codes[~is_open, None]
    for row in np.flatnonzero(is_open):
        codes[row] = states[entry_codes[row]]


def _draw_from_engines(model: WorldModel, codes: NDArray[Any], seed: int) -> None:
    names, step = model.vocabulary.symbols, math.ceil(MAX_ENTRIES / max(20, len(codes)))
    chunks = np.split(codes, range(step, codes.shape[1], step), axis=1)
    for chunk, draws in zip(chunks, iter_draws(model, [x.shape[1] for x in chunks], seed), strict=True):
        for column, world in zip(chunk.T, draws, strict=True):
            column[:] = np.concatenate([np.ravel(world[name]) for name in names])
