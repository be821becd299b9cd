import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from groundlab.stats.bayes import correlation_log_bayes_factor, jzs_log_bayes_factor
from groundlab.stats.pairs import williams_test
from groundlab.stats.probe import PENALTIES, probe
from groundlab.stats.ranks import rank, resampled_spearman, spearman, word_resampler
from groundlab.stats.reliability import intraclass_correlations
from groundlab.stats.selection import assign_folds, bootstrap_weights


def test_known_answers_from_r():
    assert jzs_log_bayes_factor(30, 1, 0.6813141641) == pytest.approx(12.94308988, abs=1e-7)
    assert williams_test(0.3, 0.4, 0.5, 100) == pytest.approx((-1.076735638, 0.284269047))


def test_bayes_factors_hold_at_the_extremes():
    assert correlation_log_bayes_factor(0.6, 5000) / np.log(10) == pytest.approx(482.41, abs=0.005)
    assert np.exp(correlation_log_bayes_factor(-0.856, 64, only_positive=True)) == pytest.approx(0.0186, abs=5e-5)
    n, r2 = 1_000_000, 0.9  # where the Bayes factor is close to the BIC's
    assert jzs_log_bayes_factor(n, 3, r2) == pytest.approx(-n / 2 * np.log(1 - r2) - 1.5 * np.log(n), abs=15)


@given(st.floats(-0.9, 0.9), st.integers(5, 200))
def test_the_bayes_factor_of_r_equals_its_closed_form_and_its_halves_add_up(r, n):
    closed = (
        np.sqrt(np.pi)
        / 2
        * special.poch((n + 2) / 2, -0.5)
        * special.hyp2f1((n - 1) / 2, (n - 1) / 2, (n + 2) / 2, r**2)
    )
    halves = [correlation_log_bayes_factor(sign * r, n, only_positive=True) for sign in (1, -1)]
    assert [correlation_log_bayes_factor(r, n), np.logaddexp(*halves) - np.log(2)] == pytest.approx(
        [np.log(closed)] * 2, abs=1e-6
    )


@given(st.integers(10, 100), st.integers(1, 5), st.floats(0, 0.6))
def test_the_jzs_factor_equals_a_plain_integral(n, p, r2):
    def over_g(g):
        prior = stats.invgamma.pdf(g, 0.5, scale=n / 16)
        return (1 + g) ** ((n - 1 - p) / 2) * (1 + g * (1 - r2)) ** ((1 - n) / 2) * prior

    plain = integrate.quad(lambda log_g: over_g(np.exp(log_g)) * np.exp(log_g), -8, 14)[0]
    assert jzs_log_bayes_factor(n, p, r2) == pytest.approx(np.log(plain), abs=1e-4)


def test_the_iccs_of_shrout_and_fleiss():
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7.0]])
    assert list(intraclass_correlations(ratings).values()) == pytest.approx(
        [0.91, 0.17, 0.29, 0.71, 0.44, 0.62, 0.91], abs=0.005
    )


@given(st.integers(0, 1000), st.integers(0, 3))
def test_ranks_with_ties_equal_scipys(seed, decimals):
    x, y = np.random.default_rng(seed).normal(size=(2, 50)).round(decimals)
    assert spearman(rank(x), rank(y)) == pytest.approx(stats.spearmanr(x, y).statistic)


@pytest.mark.parametrize(("noise", "decimals"), [(0.3, 9), (1, 0), (10, 9)])
def test_resamples_follow_a_bootstrap_that_ranks_anew(noise, decimals):
    x, error = np.random.default_rng(0).normal(size=(2, 300))
    y = (x + noise * error).round(decimals)
    ours = resampled_spearman(rank(x), rank(y), word_resampler(300, 0))[1:]
    exact = [stats.spearmanr(x.repeat(w), y.repeat(w)).statistic for w in bootstrap_weights(300, 1000, 0).astype(int)]
    assert np.corrcoef(ours, exact)[0, 1] > 0.97
    np.testing.assert_allclose(*np.quantile([ours, exact], [0.025, 0.975], axis=1).T, atol=np.std(exact) / 4)


@pytest.mark.parametrize("n_columns", [3, 40, 89, 300])
def test_the_probe_equals_scikit_learn(n_columns):
    rng, folds = np.random.default_rng(0), assign_folds(100, 0)
    vectors = rng.normal(size=(100, n_columns)) * rng.lognormal(size=n_columns) + 1000
    ratings = stats.zscore(vectors[:, :3]) * [0, 1, 5] + rng.normal(3, 1, (100, 3))
    vectors[:, 0], vectors[1:, 1] = 5, 0 if n_columns > 3 else vectors[1:, 1]  # constant, and constant in one fold
    ridge = make_pipeline(StandardScaler(), RidgeCV(PENALTIES, alpha_per_target=True))
    expected = cross_val_predict(ridge, vectors, ratings, cv=PredefinedSplit(folds))
    np.testing.assert_allclose(probe(vectors, ratings, folds, 0, 0)[0], expected, atol=2e-3)


@pytest.mark.parametrize("n_columns", [10, 100])
def test_the_permutation_test_finds_a_signal_and_keeps_its_level(n_columns):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(60, 3))
    vectors = hidden @ rng.normal(size=(3, n_columns)) + rng.normal(size=(60, n_columns))
    ratings = np.column_stack([hidden[:, 0], rng.normal(size=(60, 300))])
    p = probe(vectors, ratings, assign_folds(60, 0), 199, 0)[1]
    assert p[0] == 1 / 200 and stats.kstest(p[1:], "uniform").pvalue > 0.01
