import numpy as np
import pytest
from benchmarks.interval_coverage import Case, coverage
from scipy import stats

from gela_training.experiments.intervals import difference, mean


@pytest.mark.slow
@pytest.mark.parametrize("case", [Case(40), Case(40, (3, 3), 0.4)])
def test_intervals_cover_a_known_difference_as_often_as_they_say(case):
    assert 0.93 <= coverage(case, 1000) <= 0.97
    assert coverage(case, 100, by_paths=False) < 0.9


def test_with_one_seed_it_is_the_paired_t_test_of_the_paths_means():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 90, 2))
    exact = stats.ttest_rel(*(each.reshape(30, 3, 2).mean(axis=1) for each in (b, a)))
    found = difference(a, b, [number // 3 for number in range(90)])
    assert found.value == pytest.approx((b - a).mean(axis=(0, 1)))
    assert found.high - found.low == pytest.approx(np.diff(exact.confidence_interval(), axis=0)[0], rel=0.04)
    assert found.p == pytest.approx(exact.pvalue, abs=0.02)


def test_where_only_seeds_differ_it_is_welchs_test_of_their_means():
    scores = [0.40, 0.42, 0.45], [0.44, 0.5, 0.51, 0.47]
    a, b = (np.array(each)[:, None, None] + np.linspace(0, 1, 50)[:, None] for each in scores)
    exact, found = stats.ttest_ind(*scores[::-1], equal_var=False), difference(a, b, range(50))
    assert [found.low.item(), found.high.item(), found.p.item()] == pytest.approx(
        [*exact.confidence_interval(), exact.pvalue]
    )


def test_repeating_a_paths_instructions_narrows_nothing():
    values = np.random.default_rng(0).random((1, 40, 1))
    np.testing.assert_allclose(mean(values, range(40)), mean(values.repeat(3, axis=1), np.arange(120) // 3))


def test_agents_that_never_differ_or_always_do():
    values = np.random.default_rng(0).integers(2, size=(1, 4, 1))
    assert np.ravel(difference(values, values, "abcd")).tolist() == [0, 0, 0, 1]
    assert np.ravel(difference(values, values + 1, "abcd")).tolist() == [1, 1, 1, 1 / 8]
    assert np.isnan(mean(values, "aaaa")[1:]).all()
