"""The batches of chains at one θ."""

import numpy as np
import pytest

import fomaxent
from fomaxent.core.options import Options
from fomaxent.core.world_space import build_counting_problem
from fomaxent.engines.sample.batch_cache import BatchCache
from fomaxent.engines.sample.budget import open_budget
from fomaxent.engines.sample.chain_sample import SamplingConfig
from fomaxent.engines.sample.circuit.state_space import CircuitStateSpace
from fomaxent.lowering import lower_base


@pytest.mark.parametrize("start_count", [5, 64, 96, 200])
def test_every_start_has_a_chain(start_count):
    job = build_counting_problem(lower_base(fomaxent.parse("domain Thing = 8\nweight 1: p(x)").base))
    space = CircuitStateSpace(job, (0,), np.ones(1))
    space.kernel.chain_count, space.kernel.moves = 64, []  # so that each chain stays at its start
    starts = (np.arange(start_count) >> np.arange(8)[:, None] & 1).astype(np.int8)
    with open_budget("testing", Options()) as budget:
        sample = BatchCache(space, np.ones(1), (0,), starts).run_batches(SamplingConfig(), budget)
    assert set(map(tuple, sample.worlds[:, -1].T)) == set(map(tuple, starts.T))
