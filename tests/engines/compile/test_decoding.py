import numpy as np

from fomaxent.engines.compile.decoding import choose_best_entries, sample_entries

STARTS = np.array([0, 3, 4])


def test_the_best_entry_is_exact_for_large_integers():
    logs = np.array([10**30, 10**30 + 1, 10**30 + 1, -5, 2, 7], object)
    assert choose_best_entries(logs, STARTS, np.array([2, 0, 1])).tolist() == [5, 1, 3]


def test_systematic_draws_are_within_one_of_their_expectations():
    with np.errstate(divide="ignore"):
        logs = np.log([0, 1, 3, 5, 2, 0]) + np.array([900, -900, 0]).repeat([3, 1, 2])
    segments = np.arange(3).repeat([402, 7, 50])
    counts = np.bincount(sample_entries(np.random.default_rng(0), logs, STARTS, segments, True), minlength=6)
    assert (np.abs(counts - [0, 100.5, 301.5, 7, 50, 0]) < 1).all()
