"""Learning from relational data: a template's statistics or its weights, from one or more observed worlds."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fomaxent.core.errors import InputError
from fomaxent.core.result_table import format_cell, format_list
from fomaxent.io.source import SourceFile
from fomaxent.language import CheckedBase, syntax, traversal
from fomaxent.learning.cross_validation import cross_validate
from fomaxent.learning.observed_worlds import ObservedWorld
from fomaxent.learning.request import LearnRequest
from fomaxent.learning.results import Learned
from fomaxent.learning.statistics import fill_statistics
from fomaxent.learning.template_signature import select_statements
from fomaxent.learning.weight_templates import WeightTemplate, read_kb_template, read_mln_template
from fomaxent.learning.weights import PRIOR_DEVIATION, TrainingWorld, fit_weights, score_fold
from fomaxent.learning.world_data import WorldData
from fomaxent.learning.world_statistics import estimate_pooled


def learn_from_worlds(request: LearnRequest, template: str, base: CheckedBase | None, paths: Sequence[Any]) -> Learned:
    """Learn the text `template` from one world for each of `paths`. `base` is None for an `.mln` file."""
    data = list(map(WorldData.from_path, paths))
    if base is None:
        weight_template = read_mln_template(SourceFile(template, request.file), data, request.options.get("dialect"))
    elif any(isinstance(getattr(each, "value", None), syntax.Placeholder) for each in base.statements):
        weight_template = read_kb_template(base, template)
    elif request.targets:
        raise InputError("a target and folds apply to weights, not to relational statistics", fix="remove them")
    else:
        statements, open_sorts = select_statements(base)
        worlds = _observe_worlds(data, statements, open_sorts)
        text, statistics = fill_statistics(base, template, open_sorts, partial(estimate_pooled, worlds), None)
        return Learned(f"# Learned from {_describe_worlds(data)}.\n{text}", statistics)
    if not weight_template.formulas:
        raise InputError(f"{request.file} has no formula whose weight could be learned")
    return _learn_weights(weight_template, data, request)


def _observe_worlds(
    data: Sequence[WorldData], statements: Sequence[syntax.Statement], open_sorts: Sequence[str]
) -> list[ObservedWorld]:
    worlds = [ObservedWorld(each, statements, open_sorts) for each in data]
    for first, second in itertools.pairwise(worlds):
        if first.stated.isdisjoint(second.stated):
            message = f"each file is a world of its own, but {first.path} and {second.path} share no predicate"
            raise InputError(message, fix="if they describe one world, put them in a directory and give its path")
    return worlds


def _describe_worlds(data: Sequence[WorldData]) -> str:
    names = format_list([format_cell(Path(each.path).name) for each in data], 5)
    return names if len(data) == 1 else f"{len(data):,} worlds ({names})"


def _learn_weights(template: WeightTemplate, data: Sequence[WorldData], request: LearnRequest) -> Learned:
    names, fold_count = request.targets, request.options.get("folds")
    if fold_count is not None and fold_count > len(data):
        raise InputError(f"each fold holds out whole worlds, and there are {len(data)} for {fold_count} folds")
    observed = _observe_worlds(data, template.statements, template.open_sorts)
    base = observed[0].base
    weighted = (each for each in base.resolved if isinstance(each, syntax.WeightStatement | syntax.FactStatement))
    used = sorted(set().union(*map(traversal.collect_symbols, weighted)))
    targets = list(dict.fromkeys(name.strip() for listed in names for name in listed.split(","))) or used
    for name in targets:
        if name not in used:
            raise InputError(f"no formula mentions the target {name}", fix=f"choose among {', '.join(used)}")
        if not any(name in world.stated for world in observed):
            raise InputError(f"the data never mentions the target {name}", fix="add its atoms, or choose a --target")
    parameters = {line: index for index, line in enumerate(template.formulas)}
    worlds = [TrainingWorld(world, targets, parameters) for world in observed]
    weights, method = fit_weights(worlds)
    scores = () if fold_count is None else cross_validate(score_fold, worlds, fold_count, request.pool_options)
    condition = " given the other predicates" * (len(targets) < len(used))
    comment = (
        f"Learned from {_describe_worlds(data)} by the {method} of {', '.join(targets)}{condition}, "
        f"with a Gaussian prior of deviation {PRIOR_DEVIATION:g}."
    )
    texts = [f"{weight:.6g}" for weight in weights.tolist()]
    learned = tuple(zip(template.formulas.values(), map(float, texts), strict=True))
    return Learned(template.format_text(texts, comment), weights=learned, method=method, folds=scores)
