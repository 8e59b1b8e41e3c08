"""The mean and covariance of features that each depend on one factor of a dense junction tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fomaxent.core.world_space import Floats, Indices
from fomaxent.engines.compile.dense import DenseCalibration
from fomaxent.engines.compile.dense.kernels import marginalize_table
from fomaxent.engines.compile.dense.tangents import propagate_means
from fomaxent.engines.compile.dense.tree import ScopeEmbedding
from fomaxent.engines.compile.semiring import SUM_PRODUCT

_MAX_BATCH_ENTRIES = 4_000_000  # the tree's cells times the features that are propagated together


class FactorFeatures(NamedTuple):
    clique: int
    embedding: ScopeEmbedding
    indices: Indices  # by feature and copy; -1 leaves one out
    values: Floats  # by feature, cell and copy


def compute_moments(
    calibration: DenseCalibration, features: Sequence[FactorFeatures], feature_count: int
) -> tuple[Floats, Floats]:
    """Return the mean and the covariance of `features`, whose indices are below `feature_count`."""
    tree, log_marginals = calibration.tree, calibration.compute_clique_log_marginals()
    masses: list[Floats] = [np.exp(logs)[..., None] for logs in log_marginals]

    def marginalize_to(factor: FactorFeatures, table: Floats) -> Floats:
        return marginalize_table(SUM_PRODUCT, table, factor.embedding.other_axes).reshape(*factor.values.shape[1:], -1)

    means, covariance = np.zeros(feature_count + 1), np.zeros((feature_count + 1, feature_count))
    centered = []
    for factor in features:
        own: Floats = (factor.values * marginalize_to(factor, masses[factor.clique])[..., 0]).sum(axis=1)
        means[factor.indices] = own
        centered.append(factor._replace(values=factor.values - own[:, None]))
    batch_size = max(1, _MAX_BATCH_ENTRIES // tree.cell_count)
    for start in range(0, feature_count, batch_size):
        stop = min(start + batch_size, feature_count)
        terms: list[Floats] = [np.zeros((*logs.shape, stop - start)) for logs in log_marginals]
        for clique, embedding, indices, values in centered:
            rows, copies = np.nonzero((indices >= start) & (indices < stop))
            if len(rows):
                columns: Indices = indices[rows, copies] - start
                first, width = int(columns.min()), int(np.ptp(columns)) + 1
                local = np.zeros((*values.shape[1:], width))
                local[:, copies, columns - first] = values[rows, :, copies].T
                terms[clique][..., first : first + width] += local.reshape(*embedding.shape, -1, 1, width)
        propagate_means(tree, log_marginals, terms)
        later = [factor for factor in centered if factor.indices.max() >= start]  # symmetry gives the other rows
        for clique in {factor.clique for factor in later}:
            terms[clique] *= masses[clique]
        for factor in later:
            weighted = marginalize_to(factor, terms[factor.clique])
            covariance[factor.indices.T, start:stop] = factor.values.transpose(2, 0, 1) @ weighted.swapaxes(0, 1)
        covariance[:start, start:stop] = covariance[start:stop, :start].T
    return means[:-1], covariance[:-1]
