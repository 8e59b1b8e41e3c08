"""Encloses the modes of a large sum with pair factors, by branch and bound over the class sizes."""

from dataclasses import dataclass

import numpy as np

from fomaxent.core.deadline import check_deadline
from fomaxent.core.union_find import find_components
from fomaxent.core.world_space import Floats
from fomaxent.engines.lifted.budget import TooLargeError
from fomaxent.engines.lifted.chernoff_bounds import TiltedDistribution

_MAX_ENTRIES = 4_000_000  # boxes · categories
_MAX_BOUND_GAP = 8.0  # nats by which a box's bound may exceed its centre
_PRUNING_MARGIN = 12.0  # nats, for the number of the boxes that are pruned


@dataclass(frozen=True)
class ModeBounds:
    """Bounds on the totals and category sizes that enclose all modes of a sum."""

    lows: Floats  # of each total that the factor depends on
    highs: Floats
    min_means: Floats  # of each category's expected size, under the tilts of the retained boxes
    max_means: Floats
    log_bound: float  # on the sum; times e^-tail_cutoff_nats, it also bounds the pruned boxes


def find_modes(tilted: TiltedDistribution, quadratic: Floats, linear: Floats, tail_cutoff_nats: float) -> ModeBounds:
    """Enclose the modes of a sum with the factor exp(t · quadratic · t / 2 + linear · t) in its totals t, ignoring
    limits.

    Boxes of class sizes are bisected until each is negligible or nearly flat. In a box, the factor is at most its
    tangent plane plus the worst-case curvature, and the Chernoff bound for the tilt to the centre covers the rest.
    """
    coupled = np.abs(quadratic).sum(axis=0) > 0
    effects, kinds = np.unique(tilted.increments * coupled, axis=0, return_inverse=True)
    members = (kinds[:, None] == np.arange(len(effects))).astype(float)
    # Classes that share groups have a fixed total size, so the last of each such set is not searched.
    sets = find_components(range(len(effects)), lambda kind: tilted.group_indices[kinds == kind].tolist())
    set_sizes = np.array([tilted.sizes[np.unique(tilted.group_indices[np.isin(kinds, own)])].sum() for own in sets])
    searched, lasts = [kind for own in sets for kind in own[:-1]], [own[-1] for own in sets]
    in_set = np.array([[kind in own for own in sets] for kind in searched], float).reshape(len(searched), len(sets))
    basis = np.zeros((len(searched), len(effects)))
    basis[np.arange(len(searched)), searched], basis[:, lasts] = 1, -in_set
    origin = np.zeros(len(effects))
    origin[lasts] = set_sizes
    directions = basis @ effects
    curvature = np.abs(directions @ quadratic @ directions.T)

    def compute_log_factor(totals: Floats) -> Floats:
        return np.asarray(((totals @ quadratic / 2 + linear) * totals).sum(axis=1))

    low, high = np.zeros((1, len(searched))), (in_set @ set_sizes)[None]
    top, pruned = -np.inf, -np.inf
    kept: list[tuple[Floats, ...]] = []
    while len(low):
        check_deadline()
        if (len(low) + sum(len(each[0]) for each in kept)) * len(kinds) > _MAX_ENTRIES:
            raise TooLargeError(
                f"the mode search over {len(kinds)} coupled categories exceeds the limit of {_MAX_ENTRIES:,} entries"
            )
        remaining = set_sizes - low @ in_set
        high = np.minimum(high, low + remaining @ in_set.T)
        half, centre = (high - low) / 2, origin + (low + high) / 2 @ basis
        target_sizes = centre.copy()
        target_sizes[:, lasts] = (remaining + np.maximum(set_sizes - high @ in_set, 0)) / 2
        shifts, log_total, means = _fit_shifts(tilted, members, np.maximum(target_sizes, 0.1))
        totals = tilted.offsets + centre @ effects
        slope = ((totals @ quadratic + linear) @ effects.T - shifts) @ basis.T
        slack = (np.abs(slope) + half @ curvature / 2) * half
        bounds = log_total - (shifts * centre).sum(axis=1) + compute_log_factor(totals) + slack.sum(axis=1)
        sizes = means @ members
        estimates = log_total - (shifts * sizes).sum(axis=1) + compute_log_factor(tilted.offsets + sizes @ effects)
        top = max(top, estimates.max())
        is_kept = bounds >= top - tail_cutoff_nats - _PRUNING_MARGIN
        pruned = float(np.logaddexp.reduce(bounds[~is_kept], initial=pruned))
        done = is_kept & ((bounds - estimates <= _MAX_BOUND_GAP) | ~half.any(axis=1))
        spread = half @ np.abs(directions)
        kept.append((bounds[done], (totals - spread)[done], (totals + spread)[done], means[done]))
        if not (split := is_kept & ~done).any():
            break
        low, high, rows = low[split], high[split], np.arange(split.sum())
        axis = np.argmax(slack[split] + half[split] * 1e-9, axis=1)
        upper, lower = high.copy(), low.copy()
        upper[rows, axis] = np.floor((low + high)[rows, axis] / 2)
        lower[rows, axis] = upper[rows, axis] + 1
        low, high = np.concatenate((low, lower)), np.concatenate((upper, high))
    bounds, lows, highs, means = map(np.concatenate, zip(*kept, strict=True))
    if not len(bounds):
        raise TooLargeError("branch and bound found no mode of the sum over cell counts")
    is_kept = bounds >= min(top, bounds.max()) - tail_cutoff_nats - _PRUNING_MARGIN
    log_bound = np.logaddexp.reduce(bounds + tail_cutoff_nats * ~is_kept, initial=pruned + tail_cutoff_nats)
    return ModeBounds(
        lows[is_kept].min(0), highs[is_kept].max(0), means[is_kept].min(0), means[is_kept].max(0), float(log_bound)
    )


def _fit_shifts(tilted: TiltedDistribution, members: Floats, target_sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """Return shifts of the classes' log weights that give expected sizes near `target_sizes`, by iterative scaling."""
    max_log_weights = np.where(members > 0, tilted.log_weights[:, None], -np.inf).max(axis=0)
    shifts = np.log(target_sizes) - max_log_weights
    for _ in range(0 if len(tilted.sizes) == 1 else 30):
        _, means = tilted.evaluate_shifted(shifts @ members.T)
        shifts += np.log(target_sizes) - np.log(np.maximum(means @ members, 1e-300))
    return shifts, *tilted.evaluate_shifted(shifts @ members.T)
