"""A whole fitted model, given its evidence, as one dense junction tree."""

import numpy as np

from fomaxent.core.problem import Problem
from fomaxent.core.world_space import Floats, Indices, build_counting_problem
from fomaxent.engines.compile.dense import FactorGraphTree
from fomaxent.fitting.fit import build_prior
from fomaxent.grounding.entries import EntryIndex
from fomaxent.grounding.tabulation import build_factor_graph, ground_factor_graph
from fomaxent.model.world_model import WorldModel


def build_posterior_tree(model: WorldModel, with_beliefs: bool) -> tuple[FactorGraphTree, Floats, list[Indices]]:
    """Return the tree, its θ, and the scopes of the beliefs' factors. Blocks stay arrays.

    `with_beliefs` also gives a factor to each belief whose weight is 0, which the scopes otherwise omit.
    """
    model.inference.refine_fits()
    components = [component for component in model.components if component not in model.blocks]
    parts = [component.to_weighted_problem() for component in components]
    facts = (*(fact for part in parts for fact in part.facts), *model.observations)
    weighted = Problem(model.vocabulary, facts, tuple(weight for part in parts for weight in part.weights))
    constraints = [c for component in components if with_beliefs for c in component.stated.constraints]
    stated = dict.fromkeys(count for constraint in constraints for _, count in constraint.terms)
    job = build_counting_problem(weighted, stated)
    scopes, potentials = [], []
    if model.blocks:
        entries = EntryIndex(job.vocabulary, {})
        positions = [_copy_entries(block.queries.entries, entries) for block in model.blocks]
        for block, position in zip(model.blocks, positions, strict=True):
            variables, fit = entries.codes[position], block.queries.fit
            potentials += [(variables[potential.scopes], potential.log_tables) for potential in fit.potentials]
            scopes += [variables[beliefs.scopes] for beliefs in fit.problem.beliefs]
        graph = build_factor_graph(entries, job.facts, job.features, job.sources)
    else:
        graph = ground_factor_graph(job)
    is_stated = np.array([*(count in stated for count in job.features), False])
    scopes += [group.scopes for group in graph.factors if is_stated[group.tables].any()]
    theta: Floats = build_prior(job, weighted).astype(np.float64)
    return FactorGraphTree(graph, potentials=potentials), theta, scopes


def _copy_entries(source: EntryIndex, target: EntryIndex) -> Indices:
    """Fix in `target` what `source` has fixed, and return the entry of `target` for each variable of `source`."""
    codes = np.concatenate([source.read_dense_codes(name) for name in source.slices])
    entries = np.concatenate([np.r_[target.slices[name]] for name in source.slices])
    target.fix_values(entries[codes < 0], ~codes[codes < 0])
    positions: Indices = entries[codes >= 0]
    return positions
