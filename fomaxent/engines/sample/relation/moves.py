"""The moves on bit-set relations, which compute each atom's log-odds from the motifs that contain it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from fomaxent.core.deadline import check_deadline
from fomaxent.core.world_space import Floats, Indices, Mask
from fomaxent.engines.sample.arrays import WORD, Values
from fomaxent.engines.sample.moves import Chains, Move
from fomaxent.engines.sample.relation.bit_relations import BitRelations
from fomaxent.engines.sample.relation.motifs import PairTerm

_SIGNS = np.float32([1, -1])  # of a flip, by the old value
_ATOM_COST, _TERM_COST = 10, 5  # nanoseconds; a word of a term's rows costs 1
_SAMPLED_PAIRS, _SAMPLED_INDIVIDUALS = 4096, 128  # in each chain, to estimate the terms' moments


class RelationChains(Chains):
    def __init__(self, relations: BitRelations, theta: Floats, rng: np.random.Generator) -> None:
        super().__init__(theta, rng)
        self.relations = relations

    def get_states(self) -> Values:
        return self.relations.to_states()


class AtomMove(Move[RelationChains]):
    """An update of the atoms of `name` that are marked in `is_open`, which is by individual or by pair.

    `terms` are those of the change in the counts, each with whether it is summed over y. `coefficients` is terms by
    features.
    """

    def __init__(self, name: str, is_open: Mask, terms: Sequence[tuple[PairTerm, bool]], coefficients: Floats) -> None:
        self.name, self.is_open, self.terms, self.coefficients = name, is_open, terms, coefficients
        self.size, self.atom_count = len(is_open), int(is_open.sum())
        self.proposal_density = 0.5

    def _estimate_pair_cost(self, evaluations: float) -> float:
        return _ATOM_COST + evaluations * len(self.terms) * (_TERM_COST + self.size / WORD)

    def sample_terms(self, chains: RelationChains, chain: int) -> Floats:
        """Return terms by atoms, on a subsample of the atoms in one chain."""
        atoms, limit = np.flatnonzero(self.is_open), _SAMPLED_PAIRS if self.is_open.ndim == 2 else _SAMPLED_INDIVIDUALS
        indices = np.unravel_index(
            atoms if len(atoms) <= limit else chains.rng.choice(atoms, limit), self.is_open.shape
        )
        return chains.relations.evaluate_terms(
            self.terms, chain * self.size + indices[0], chain * self.size + indices[-1]
        )


class PropertyMove(AtomMove):
    """Gibbs updates: one individual at a time if a term reads the property of another; otherwise all at once."""

    def _list_units(self) -> Indices:
        individuals = np.flatnonzero(self.is_open)
        is_linked = any(self.name in names for term, _ in self.terms for names in term.properties[1:])
        return individuals[:, None] if is_linked else individuals[None]

    def estimate_work(self) -> tuple[float, float]:
        return len(self._list_units()) * (2 + len(self.terms)), self.atom_count * self.size * self._estimate_pair_cost(
            2
        )

    def apply_move(self, chains: RelationChains) -> None:
        relations, weights = chains.relations, self.coefficients @ chains.weights[:-1]
        for chosen in self._list_units():
            check_deadline()
            xs = (self.size * np.arange(relations.chain_count)[:, None] + chosen).ravel()
            log_odds = weights @ relations.evaluate_terms(self.terms, xs, xs)
            relations.set_property(self.name, xs, chains.accept_barker(log_odds))


class RelationMove(AtomMove):
    """Metropolis-Hastings updates of a relation off its diagonal, with independent offers at `proposal_density`.

    In a sparse relation few offers differ from the current value, and only those are evaluated. Two pairs with no
    individual in common occur in no motif together, so a perfect matching of pairs is updated at once. `is_open` marks
    a symmetric pair once.
    """

    def estimate_work(self) -> tuple[float, float]:
        evaluations = 4 * self.proposal_density * (1 - self.proposal_density)
        return self.size * (2 + len(self.terms)), self.atom_count * self._estimate_pair_cost(evaluations)

    def apply_move(self, chains: RelationChains) -> None:
        relations, weights, rng, size = chains.relations, self.coefficients @ chains.weights[:-1], chains.rng, self.size
        starts, order = size * np.arange(relations.chain_count), rng.permutation(size)
        # Offers are drawn from 16 random bits each, so their density is a multiple of 2^-16.
        threshold = min(max(1, round(self.proposal_density * 2**16)), 2**16 - 1)
        bias, reversed_twice = logit(threshold / 2**16), np.tile(order[::-1], 2)
        for shift in rng.permutation(size).tolist():
            check_deadline()
            partners = reversed_twice[shift : shift + size]  # the ranks of each pair have one sum, modulo the size
            is_open, is_ascending = self.is_open[order, partners], order < partners
            for is_chosen in (
                (is_open,) if self.name in relations.symmetric else (is_open & is_ascending, is_open & ~is_ascending)
            ):
                firsts, seconds = order[is_chosen], partners[is_chosen]
                old = relations.read_pairs(self.name, firsts, seconds).ravel()
                offers = rng.bit_generator.random_raw(old.size // 4 + 1).view(np.uint16)[: old.size] < threshold
                differing = (old != offers).nonzero()[0]
                pairs = differing // len(starts)
                offsets = starts.take(differing - pairs * len(starts))
                xs, ys = offsets + firsts.take(pairs), offsets + seconds.take(pairs)
                signs = _SIGNS.take(old.take(differing))
                gains = (weights @ relations.evaluate_terms(self.terms, xs, ys) - bias) * signs
                accepted = chains.accept_metropolis(gains).nonzero()[0]
                relations.flip_atoms(self.name, xs.take(accepted), ys.take(accepted), signs.take(accepted))
