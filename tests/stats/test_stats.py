import numpy as np
import plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csc_array
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from groundlab.stats import selection
from groundlab.stats.partial import holm, mean_correlation
from groundlab.stats.ridge import fold_kernels, ridge_predictions
from groundlab.stats.selection import assign_folds, better_in_each_fold, bootstrap_weights, hold_out, top_columns

SEEDS = st.integers(0, 1000)


def case(seed, n_words=50, n_features=8):
    rng = np.random.default_rng(seed)
    density = np.linspace(0.02, 1, n_features)
    dense = rng.exponential(30, (2, n_words, n_features)) * (rng.random((2, n_words, n_features)) < density)
    ratings = rng.normal(size=(n_words, 2)) + dense[0, :, -2:] / 60
    return dense, [csc_array(prompt) for prompt in dense], ratings, assign_folds(n_words, seed)


@settings(max_examples=8)
@given(SEEDS)
def test_selection_inside_folds_equals_a_plain_loop(seed):
    dense, sparse, ratings, folds = case(seed)
    (ours,) = hold_out(sparse, ratings, folds)
    np.testing.assert_allclose(ours.values[1], plain.held_out(dense, ratings[:, 1], folds), atol=1e-9)
    left, right = (
        hold_out([prompt[:, part] for prompt in dense], ratings, folds)[0] for part in (slice(7), slice(7, 8))
    )
    np.testing.assert_allclose(better_in_each_fold(left, right, folds).values, ours.values, atol=1e-9)


def test_the_best_k_are_combined_by_a_regression_on_the_training_folds(monkeypatch):
    monkeypatch.setattr(selection, "_BLOCK_CELLS", 150)  # three columns and one dimension at a time
    monkeypatch.setattr(selection, "SPARSE_BELOW", 0.5)
    dense, sparse, ratings, folds = case(0)
    train, y = folds != 3, ratings[:, 0]
    best = np.argsort([-plain.score(dense[:, train, feature], y[train]) for feature in range(8)])[:5]
    z = StandardScaler().fit(dense[1][train][:, best]).transform(dense[1][:, best])
    expected = z[~train] @ Ridge(10).fit(z[train], y[train]).coef_
    np.testing.assert_allclose(hold_out(sparse, ratings, folds, [5, 20])[0].values[0, 1, ~train], expected)


@settings(max_examples=8)
@given(SEEDS)
def test_weights_act_as_resampled_words(seed):
    dense, sparse, ratings, _ = case(seed)
    weights, controls = bootstrap_weights(50, 3, seed), np.column_stack([ratings[:, 1], dense[0, :, -1]])
    rows = np.repeat(np.arange(50), weights[2].astype(int))
    assert top_columns(sparse, ratings, weights)[0][2, 0, 0] == plain.winner(dense[:, rows], ratings[rows, 0])
    expected = plain.partial(dense[:, rows, 5], ratings[rows, 0], controls[rows])
    assert mean_correlation(dense[..., 5], ratings[:, 0], controls, weights)[2] == pytest.approx(expected)


def test_ratings_that_the_controls_explain_wholly_have_no_partial_r():
    dense, _, ratings, _ = case(0)
    assert np.isnan(mean_correlation(dense[..., 5], 2 * ratings[:, 0] + 1, ratings)[0])


@settings(max_examples=8)
@given(SEEDS, st.sampled_from([6, 90]))
def test_ridge_equals_scikit_learn(seed, n_features):
    dense, sparse, ratings, folds = case(seed, 70, n_features)
    expected = plain.ridge(dense, ratings, folds)
    for columns in (sparse, list(dense)):
        np.testing.assert_allclose(ridge_predictions(fold_kernels(columns, folds), ratings, folds), expected, atol=1e-3)


def test_holm_skips_undefined_tests():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])
