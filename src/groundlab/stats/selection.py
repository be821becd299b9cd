"""Choose the columns that best track some ratings, on many subsets of the words at once.

A subset is a row of weights over the words: 0 and 1 for a training fold, counts for a bootstrap resample.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import issparse

N_FOLDS = 10
SPARSE_BELOW = 0.03  # the share of non-zero cells under which a sparse product is the faster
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


def sample_rows(n_rows: int, limit: int, seed: int) -> Int[np.ndarray, " row"]:
    """A random `limit` of the rows, or else all of them, in their order."""
    return np.sort(np.random.default_rng(seed).permutation(n_rows)[:limit])


def training_weights(folds: Int[np.ndarray, " word"]) -> Weights:
    return (folds != np.arange(N_FOLDS)[:, None]).astype(float)


def bootstrap_weights(n_words: int, n_resamples: int, seed: int) -> Weights:
    draws = np.random.default_rng(seed).integers(n_words, size=(n_resamples, n_words))
    return np.stack([np.bincount(draw, minlength=n_words) for draw in draws]).astype(float)


def words_then_resamples(n_words: int, n_resamples: int, seed: int) -> Weights:
    return np.vstack([np.ones(n_words), bootstrap_weights(n_words, n_resamples, seed)])


def dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, dtype=float)


def ready_to_multiply(matrix: Any, dtype: type = float) -> Any:
    """Sparse or dense, whichever gives the faster product."""
    is_sparse = issparse(matrix) and matrix.nnz < SPARSE_BELOW * matrix.shape[0] * matrix.shape[1]
    return (matrix if is_sparse or not issparse(matrix) else matrix.toarray()).astype(dtype, copy=False)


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
    if shape[1] > 1 and n_words * shape[0] * shape[1] > 4 * _BLOCK_CELLS:
        halves = (top_columns(prompts, half, weights, k) for half in np.array_split(ratings, 2, axis=1))
        best, best_scores = (np.concatenate(parts, axis=1) for parts in zip(*halves, strict=True))
        return best, best_scores
    shares = weights / weights.sum(axis=1, keepdims=True)
    centres, scales = mean_and_inverse_sd(weights, ratings)
    targets = ((ratings[:, None] - centres) * scales * shares.T[..., None]).reshape(n_words, -1)
    best, best_scores = np.empty((0, *shape), dtype=int), np.empty((0, *shape))
    size = max(1, _BLOCK_CELLS // max(n_words, targets.shape[1]))
    for start in range(0, n_columns, size):
        indices = np.arange(start, min(start + size, n_columns))
        scores = np.zeros((len(indices), *shape))
        for prompt in prompts:
            block = ready_to_multiply(prompt[:, start : start + size])
            inverse_sd = mean_and_inverse_sd(weights, block)[1] / len(prompts)
            scores += (block.T @ targets).reshape(scores.shape) * inverse_sd.T[..., None]
        best = np.concatenate([best, np.broadcast_to(indices[:, None, None], scores.shape)])
        scores = np.concatenate([best_scores, scores])
        order = scores.argmax(axis=0)[None] if k == 1 else np.argsort(-scores, axis=0, kind="stable")[:k]
        best, best_scores = np.take_along_axis(best, order, 0), np.take_along_axis(scores, order, 0)
    return np.moveaxis(best, 0, -1), np.moveaxis(best_scores, 0, -1)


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
