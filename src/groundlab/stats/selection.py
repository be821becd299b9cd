"""Choose the columns that best track some ratings, on many subsets of the words at once.

A subset is a row of weights over the words: 0 and 1 for a training fold, counts for a bootstrap resample.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import issparse

N_FOLDS = 10
_BLOCK_CELLS = 2**22
_PENALTY = 10.0  # keeps a regression on a few standardised columns stable when they are collinear

Columns = Sequence[Any]  # for each prompt, a sparse or dense [word, column]
Ratings = Float[np.ndarray, "word dimension"]
Weights = Float[np.ndarray, "subset word"]


class HeldOut(NamedTuple):
    values: Float[np.ndarray, "dimension prompt word"]  # each word's value, from a choice made without it
    scores: Float[np.ndarray, "fold dimension"]  # the training score of each fold's best column


def assign_folds(n_words: int, seed: int) -> Int[np.ndarray, " word"]:
    return np.random.default_rng(seed).permutation(n_words) % N_FOLDS


def training_weights(folds: Int[np.ndarray, " word"]) -> Weights:
    return (folds != np.arange(N_FOLDS)[:, None]).astype(float)


def bootstrap_weights(n_words: int, n_resamples: int, seed: int) -> Weights:
    draws = np.random.default_rng(seed).integers(n_words, size=(n_resamples, n_words))
    return np.stack([np.bincount(draw, minlength=n_words) for draw in draws]).astype(float)


def dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, dtype=float)


def mean_and_inverse_sd(weights: Weights, matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of each column in each subset. The inverse is 0 where the column is constant."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    mean, square = shares @ matrix, shares @ (matrix * matrix)
    variance = square - mean**2
    varies = variance > 1e-12 * square
    return mean, varies / np.sqrt(np.where(varies, variance, 1))


def top_columns(prompts: Columns, ratings: Ratings, weights: Weights, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The indices and scores [subset, dimension, k] of the best columns, by the mean over prompts of Pearson's r."""
    (n_words, n_columns), shape = prompts[0].shape, (len(weights), ratings.shape[1])
    shares = weights / weights.sum(axis=1, keepdims=True)
    centres, scales = mean_and_inverse_sd(weights, ratings)
    best, best_scores = np.empty((*shape, 0), dtype=int), np.empty((*shape, 0))
    size = max(1, _BLOCK_CELLS // max(n_words, shape[0] * shape[1]))
    for start in range(0, n_columns, size):
        indices = np.arange(start, min(start + size, n_columns))
        scores = np.zeros((*shape, len(indices)))
        for prompt in prompts:
            block = dense(prompt[:, start : start + size])
            inverse_sd = mean_and_inverse_sd(weights, block)[1] / len(prompts)
            for dimension, values in enumerate(ratings.T):
                z = (values - centres[:, dimension, None]) * scales[:, dimension, None]
                scores[:, dimension] += ((shares * z) @ block) * inverse_sd
        best = np.concatenate([best, np.broadcast_to(indices, scores.shape)], axis=-1)
        scores = np.concatenate([best_scores, scores], axis=-1)
        order = scores.argmax(-1)[..., None] if k == 1 else np.argsort(-scores, kind="stable")[..., :k]
        best, best_scores = np.take_along_axis(best, order, -1), np.take_along_axis(scores, order, -1)
    return best, best_scores


def hold_out(prompts: Columns, ratings: Ratings, folds: np.ndarray, sizes: Sequence[int] = (1,)) -> list[HeldOut]:
    """For each size k, choose k columns on the training folds and apply them to the fold left out.

    Columns are standardised for each prompt on the training folds. Several are combined by a regression fitted there.
    """
    weights = training_weights(folds)
    best, scores = top_columns(prompts, ratings, weights, max(sizes))
    used, place = np.unique(best, return_inverse=True)
    values = np.zeros((len(sizes), ratings.shape[1], len(prompts), len(folds)))
    for number, prompt in enumerate(prompts):
        columns = dense(prompt[:, used])
        means, inverse_sds = mean_and_inverse_sd(weights, columns)
        for fold, dimension in np.ndindex(best.shape[:2]):
            chosen, test = place.reshape(best.shape)[fold, dimension], folds == fold
            z = (columns[:, chosen] - means[fold, chosen]) * inverse_sds[fold, chosen]
            gram, cross = z[~test].T @ z[~test] + _PENALTY * np.eye(len(chosen)), ratings[~test, dimension] @ z[~test]
            for row, k in enumerate(sizes):
                slopes = np.ones(1) if k == 1 else np.linalg.solve(gram[:k, :k], cross[:k])
                values[row, dimension, number, test] = z[test, :k] @ slopes
    return [HeldOut(by_size, scores[..., 0]) for by_size in values]


def better_in_each_fold(first: HeldOut, second: HeldOut, folds: np.ndarray) -> HeldOut:
    """What one search over both sets of columns would have chosen."""
    takes_second = (second.scores > first.scores)[folds].T[:, None]
    return HeldOut(np.where(takes_second, second.values, first.values), np.maximum(first.scores, second.scores))
