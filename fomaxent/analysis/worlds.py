"""Complete worlds of a model: the M most probable (M-best MAP), or seeded samples."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fomaxent.analysis.m_best import MBestSearch
from fomaxent.analysis.preconditions import require_no_auxiliary, require_possible_evidence
from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.capabilities import SAMPLING
from fomaxent.core.deadline import check_deadline, limit_time
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.logic import Individual
from fomaxent.core.problem import Problem, Vocabulary, is_auxiliary
from fomaxent.core.result_table import CaptionedTabular, Row
from fomaxent.core.world_space import Parameters, World, WorldSpace
from fomaxent.engines.components import split_into_components
from fomaxent.language import unparse_node
from fomaxent.language.printer import format_call
from fomaxent.lowering import to_syntax
from fomaxent.model import WorldModel
from fomaxent.model.weighted_sum import WeightedSum

MAX_ENTRIES = 2_000_000  # ground atoms and function values, over all the worlds shown


@dataclass(frozen=True)
class PossibleWorld:
    true: tuple[str, ...]  # the ground atoms that hold; all others are false
    values: Mapping[str, str]  # of the constants, and of the functions at each argument
    probability: float | None = None  # None for a sample
    log_probability: float | None = None

    def __str__(self) -> str:
        return ", ".join([*(f"{term} = {value}" for term, value in self.values.items()), *self.true]) or "(all false)"


@dataclass(frozen=True)
class Worlds(CaptionedTabular):
    worlds: tuple[PossibleWorld, ...]
    seed: int | None = None  # of samples
    note: str | None = None  # why there are fewer than were asked for
    is_proven: bool = True  # whether no world that is not listed is more probable

    def __len__(self) -> int:
        return len(self.worlds)

    def __getitem__(self, index: int) -> PossibleWorld:
        return self.worlds[index]

    def get_caption(self) -> str:
        what = "The most probable worlds" if self.seed is None else f"Worlds drawn with seed {self.seed}"
        return f"{what}; atoms that are not listed are false" + (f". {self.note}" if self.note else "")

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        if self.seed is not None:
            return ("draw", "world"), [(number, str(world)) for number, world in enumerate(self.worlds, 1)]
        rows = [
            ("unknown" if w.probability is None else Answer("", w.probability, log_value=w.log_probability), str(w))
            for w in self.worlds
        ]
        return ("probability", "world"), rows

    def tabulate_tidy(self) -> tuple[Sequence[str], Sequence[Row]]:
        """Return a row for each world, and a column for each term and for each atom that is true in one."""
        terms = list(dict.fromkeys(term for world in self.worlds for term in world.values))
        atoms = list(dict.fromkeys(atom for world in self.worlds for atom in world.true))
        rows = []
        for world in self.worlds:
            true = set(world.true)
            rows.append((*map(world.values.get, terms), *(str(a in true).lower() for a in atoms), world.probability))
        return (*terms, *atoms, "probability"), rows

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def draw_worlds(model: WorldModel, size: int = 5, seed: int | None = None) -> Worlds:
    """Draws from the model given its evidence. They are independent, unless the model itself is sampled."""
    _check_size(model.vocabulary, size)
    seed = resolve_seed(model, seed)
    with limit_time(model.options.timeout):
        formatter = WorldFormatter(model.vocabulary)
        return Worlds(tuple(formatter.format_world([world]) for world in next(iter_draws(model, [size], seed))), seed)


def resolve_seed(model: WorldModel, seed: int | None) -> int:
    """Return `seed`, checked as an option, or by default the model's."""
    return model.options.seed if seed is None else replace(model.options, seed=seed).seed


def iter_draws(model: WorldModel, sizes: Sequence[int], seed: int) -> Iterator[list[World]]:
    """Yield a batch of draws given the evidence for each of `sizes`."""
    if not model.is_exact:
        require_possible_evidence(model)
        for index, size in enumerate(sizes):
            yield model.get_sampler().sample_worlds(size, seed + (index << 32), model.evidence)
        return
    rng, parts = np.random.default_rng(seed), [WeightedSum(x, model.options.engine) for x in _split_posterior(model)]
    for size in sizes:
        draws = [part.evaluate_on_space(partial(_sample_space, size, rng), SAMPLING) for part in parts]
        yield [
            {name: table for piece in pieces for name, table in piece.items()} for pieces in zip(*draws, strict=True)
        ]


def find_most_probable(model: WorldModel, top: int = 5) -> Worlds:
    """The `top` most probable worlds given the evidence, best first."""
    _check_size(model.vocabulary, top if model.is_exact else min(top, 1))
    best: list[tuple[float, tuple[World, ...]]] = [(0.0, ())]
    note = None
    with limit_time(model.options.timeout):
        if not model.is_exact:
            return _search_sampled_model(model)
        require_no_auxiliary(model, "ranking worlds")
        for component in _split_posterior(model):
            found: list[tuple[float, World]] = []
            try:
                for ranked in MBestSearch(component, model.options.engine):
                    found.append(ranked)
                    if len(found) == top:
                        break
            except DeclinedError as refusal:
                if not found:
                    raise
                top, note = len(found), f"The list is cut at {len(found)}: {refusal.message}"
            # With both lists in order, the pair (i, j) has (i + 1)(j + 1) - 1 pairs that are at least as good.
            pairs = ((a + b, (*old, new)) for i, (a, old) in enumerate(best) for b, new in found[: top // (i + 1)])
            best = heapq.nlargest(top, pairs, key=lambda pair: pair[0])
        formatter = WorldFormatter(model.vocabulary)
        worlds = (
            replace(formatter.format_world(pieces), probability=math.exp(log), log_probability=log)
            for log, pieces in best
        )
        return Worlds(tuple(worlds), note=note)


def _search_sampled_model(model: WorldModel) -> Worlds:
    """One world, without its probability, since the partition function is not known."""
    require_possible_evidence(model)
    world, is_proven = model.get_sampler().find_map_world(model.evidence)
    note = (
        "It is proven to be the best" if is_proven else "It is the best that was found, and not proven to be the best"
    )
    formatted = WorldFormatter(model.vocabulary).format_world([world])
    return Worlds((formatted,), note=f"The model is sampled, so one world is listed. {note}", is_proven=is_proven)


def _check_size(vocabulary: Vocabulary, worlds: int) -> None:
    if worlds < 1:
        raise InputError(f"the number of worlds must be at least 1; got {worlds}")
    if worlds * max(1, vocabulary.count_all_entries()) > MAX_ENTRIES:
        message = f"{worlds:,} worlds would hold too many ground atoms; the limit is {MAX_ENTRIES:,} in all"
        raise DeclinedError(message, fix="ask for fewer worlds, or give a smaller --size")


def _split_posterior(model: WorldModel) -> list[Problem]:
    """The model given its evidence, as independent sets of facts and weights."""
    weighted = model.to_weighted_problem()
    require_possible_evidence(model)
    return split_into_components(weighted.condition_on_evidence())


def _sample_space(size: int, rng: np.random.Generator, space: WorldSpace, theta: Parameters) -> list[World]:
    return SAMPLING.require_of(space).sample_worlds(theta, size, rng)


class WorldFormatter:
    """Worlds in the language's own spelling. Each name is spelled once, however many atoms it stands in."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.heads = {name: unparse_node(to_syntax(vocabulary, logic.Atom(name))) for name in vocabulary.symbols}
        self.name_cache: dict[tuple[str, int], str] = {}

    def format_individual(self, sort: str, index: int) -> str:
        if (sort, index) not in self.name_cache:
            self.name_cache[sort, index] = unparse_node(to_syntax(self.vocabulary, Individual(sort, index)))
        return self.name_cache[sort, index]

    def format_entry(self, name: str, index: Sequence[int]) -> str:
        arguments = list(map(self.format_individual, self.vocabulary.symbols[name].arguments, index, strict=True))
        return format_call(self.heads[name], arguments)

    def format_world(self, pieces: Sequence[World]) -> PossibleWorld:
        check_deadline()
        tables = {name: table for piece in pieces for name, table in piece.items()}
        true: list[str] = []
        values: dict[str, str] = {}
        for name, symbol in self.vocabulary.symbols.items():
            if is_auxiliary(name):
                continue
            if symbol.result is None:
                true += [self.format_entry(name, index) for index in np.argwhere(tables[name]).tolist()]
            else:
                for index, value in np.ndenumerate(tables[name]):
                    values[self.format_entry(name, index)] = self.format_individual(symbol.result, int(value))
        return PossibleWorld(tuple(true), values)
