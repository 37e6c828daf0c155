"""Each step of the argument for the one holder's choice, by exact calculation."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn.metrics import mutual_info_score

from fl_dp.mechanisms import smooth_choice as mechanism
from fl_dp.mechanisms.randomness import SecureRandom


def test_the_score_is_the_rows_times_the_mutual_information():
    table = np.array([[30.0, 0, 5], [2, 11, 9]])
    assert mechanism.information(table) == pytest.approx(
        57 * mutual_info_score(None, None, contingency=table)
    )


@pytest.mark.parametrize("rows_per_person", [1, 2])
@pytest.mark.parametrize("smoothing", [0.1, 2.0])
def test_the_sensitivity_bounds_every_change_and_is_smooth(rows_per_person, smoothing):
    def bound(table):
        return mechanism.smooth_sensitivity(table.sum(), table.min(), rows_per_person, smoothing)

    tightest, persons = 0, [p for p in np.ndindex(3, 3, 3, 3) if 0 < sum(p) <= rows_per_person]
    for cells in product([0, 1, 3, 40], repeat=4):
        table = np.reshape(cells, (2, 2)).astype(float)
        for other in (table + np.reshape(person, (2, 2)) for person in persons):
            change = abs(mechanism.information(table) - mechanism.information(other))
            bounds = bound(table), bound(other)
            assert change <= min(bounds) + 1e-9
            assert abs(math.log(bounds[0] / bounds[1])) <= smoothing + 1e-9
            tightest = max(tightest, change / min(bounds))
    assert tightest > 0.8


@pytest.mark.parametrize("mu", [0.01, 0.3, 3])
def test_no_test_tells_two_choices_apart_better_than_the_gaussian_charged(mu):
    """The worst case has two outputs, whose log-odds move by the whole ε."""
    epsilon, odds = mechanism.range_epsilon(mu), np.linspace(-15, 10, 5001)
    reached = stats.norm.ppf(expit(odds + epsilon)) - stats.norm.ppf(expit(odds))
    assert 0.85 * mu < reached.max() <= mu


def test_choices_follow_their_weights():
    logs, random = np.array([0, 1.5, -2, 0.3, -1e9]), SecureRandom.for_simulation(0, "choice")
    counts = np.bincount(
        [mechanism.exponential_choice(logs, random) for _ in range(4000)], minlength=5
    )
    assert counts[-1] == 0
    assert stats.chisquare(counts[:4], 4000 * softmax(logs[:4])).pvalue > 0.001


def test_the_bound_used_has_the_noise_and_margin_that_the_charge_assumes(monkeypatch):
    """Read the private bound back from the weights of the choice."""
    tables = [np.array([[900.0, 10], [10, 900]]), np.full((2, 2), 455.0)]
    seen, random, z, failure = [], SecureRandom.for_simulation(0, "bound"), 3.0, 0.05
    monkeypatch.setattr(mechanism, "exponential_choice", lambda logs, _: seen.append(logs[0]))
    for _ in range(1000):
        mechanism.smooth_choice(tables, 1, z, failure, random)
    epsilon = math.sqrt(0.9) / z / math.sqrt(math.pi / 8)
    bounds = epsilon * mechanism.information(tables[0]) / (2 * np.array(seen))
    smoothing = 0.25 / math.sqrt(-2 * math.log(failure)) / (z / math.sqrt(0.1))
    assert np.log(bounds).std() / smoothing == pytest.approx(z / math.sqrt(0.1), rel=0.07)
    assert 0 < (bounds < mechanism.smooth_sensitivity(1820, 10, 1, smoothing)).mean() < failure
