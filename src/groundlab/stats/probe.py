"""Cross-validated ridge with a permutation test. One factorisation for each fold serves every penalty and shuffle."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from groundlab.stats.ranks import rank
from groundlab.stats.ridge import centred_on, dual_weights, fold_kernels
from groundlab.stats.selection import N_FOLDS, Ratings

PENALTIES = 10 ** np.arange(-2, 7.25, 0.5)
MAX_WORDS_IF_WIDE, MAX_COLUMNS_IF_TALL = 4000, 8192  # one of the two sides is factorised, ten times
_BLOCK_CELLS = 2**24

Targets = Float[np.ndarray, "target word"]


class _Fold(NamedTuple):
    test: slice
    eigenvalues: Float[np.ndarray, " axis"]
    products: Float[np.ndarray, "test axis"]  # times the dual weights, these give the predictions
    to_axes: np.ndarray  # from the columns if there are more words than columns, and else from the training words
    mean: np.ndarray | None  # of the columns over the training words, in the first case


def probe(
    vectors: Float[np.ndarray, "word column"],
    ratings: Ratings,
    folds: Int[np.ndarray, " word"],
    n_permutations: int,
    seed: int,
) -> tuple[Ratings, Float[np.ndarray, " dimension"]]:
    """Held-out predictions, and the one-sided p of their Spearman correlation with the ratings.

    Columns are standardised, and penalties chosen by leave-one-out, on the training folds alone.
    """
    rng = np.random.default_rng([seed, 2])
    order, columns, factorised = _factorise(vectors, folds, rng)
    ratings, predictions, fitted = ratings[order], np.empty_like(ratings), []
    for basis, fold in factorised:
        train = np.delete(ratings, fold.test, axis=0)
        weights = dual_weights(basis, fold.eigenvalues, train - train.mean(axis=0), PENALTIES)
        predictions[order[fold.test]] = fold.products @ weights + train.mean(axis=0)
        fitted += [_in_single(fold)] if n_permutations else []
    if not n_permutations:
        return predictions, np.full(ratings.shape[1], np.nan)
    ranks, places = _single([rank(own).scores for own in ratings.T]), _single(np.linspace(-1, 1, len(ratings)))
    statistics = np.array(
        [
            [own[shuffle].take(row.argsort()) @ places for own, row in zip(ranks, predicted, strict=True)]
            for shuffle, predicted in _shuffled(columns, fitted, ratings, n_permutations, rng)
        ]
    )  # a multiple of Spearman's rho
    return predictions, (statistics >= statistics[0]).mean(axis=0)


def shuffled_fits(
    vectors: Float[np.ndarray, "word column"], ratings: Ratings, folds: np.ndarray, n_permutations: int, seed: int
) -> Iterator[tuple[Ratings, Ratings]]:
    """Ratings and their held-out predictions: for the true ratings, and then for each shuffle of whole words."""
    rng = np.random.default_rng([seed, 2])
    order, columns, factorised = _factorise(vectors, folds, rng)
    fitted, ratings, back = [_in_single(fold) for _, fold in factorised], ratings[order], np.argsort(order)
    for shuffle, predicted in _shuffled(columns, fitted, ratings, n_permutations, rng):
        yield ratings[shuffle[back]], predicted.T[back]


def _factorise(
    vectors: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Iterator[tuple[np.ndarray, _Fold]]]:
    """An order of the words by fold, the columns in that order, and each fold with its training words' basis."""
    order = np.lexsort([rng.random(len(folds)), folds])  # at random within a fold, so that ties favour no rating
    columns = _standardised(vectors[order])
    is_wide = len(columns) <= MAX_WORDS_IF_WIDE and columns.shape[1] > len(columns) * (1 - 1 / N_FOLDS)
    return order, columns, (_by_words if is_wide else _by_columns)(columns, folds[order])


def _in_single(fold: _Fold) -> _Fold:
    return fold._replace(products=_single(fold.products), to_axes=_single(fold.to_axes))


def _single(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, dtype=np.float32)


def _standardised(vectors: np.ndarray) -> np.ndarray:
    """For precision only: each fold scales the columns again."""
    columns = _single(vectors - vectors.mean(axis=0, dtype=float))[:, np.ptp(vectors, axis=0) > 0]
    return columns / columns.std(axis=0)


def _tests(folds: np.ndarray) -> list[slice]:
    edges = np.searchsorted(folds, np.arange(N_FOLDS + 1))
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _leading(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, axes = np.linalg.eigh(gram)
    is_signal = eigenvalues > 1e-7 * eigenvalues.max(initial=1)
    return eigenvalues[is_signal], axes[:, is_signal]


def _by_words(columns: np.ndarray, folds: np.ndarray) -> Iterator[tuple[np.ndarray, _Fold]]:
    for fold, (kernel, test) in enumerate(zip(fold_kernels([columns], folds), _tests(folds), strict=True)):
        centred = centred_on(kernel, folds != fold)
        eigenvalues, basis = _leading(centred[folds != fold])
        yield basis, _Fold(test, eigenvalues, centred[test] @ basis, basis, None)


def _by_columns(columns: np.ndarray, folds: np.ndarray) -> Iterator[tuple[np.ndarray, _Fold]]:
    def sums(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        block = columns[rows].astype(float)
        return block.sum(axis=0), block.T @ block

    total, all_products = np.zeros(columns.shape[1]), np.zeros((columns.shape[1],) * 2)
    for own, products in map(sums, _tests(folds)):
        total, all_products = total + own, all_products + products
    for test in _tests(folds):
        (own, products), n_train = sums(test), len(columns) - len(columns[test])
        mean = (total - own) / n_train
        gram = all_products - products - n_train * np.outer(mean, mean)
        variances = gram.diagonal() / n_train
        inverse_sd = (variances > 1e-10) / np.sqrt(variances.clip(min=1e-10))
        eigenvalues, axes = _leading(gram * np.outer(inverse_sd, inverse_sd))
        to_axes = _single(axes * inverse_sd[:, None] / np.sqrt(eigenvalues))
        scores = columns @ to_axes
        scores -= _single(mean @ to_axes)
        yield np.delete(scores, test, axis=0), _Fold(test, eigenvalues, scores[test] * eigenvalues, to_axes, mean)


def _shuffled(
    columns: np.ndarray, folds: list[_Fold], ratings: Ratings, n_permutations: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Targets]]:
    """Each shuffle, of which the first moves nothing, with the standardised ratings' predictions after a refit."""
    n_words, n_dimensions = ratings.shape
    values = _single((ratings - ratings.mean(axis=0)) / ratings.std(axis=0).clip(min=1e-30)).T.copy()
    size = max(1, _BLOCK_CELLS // (n_dimensions * n_words))
    for start in range(0, 1 + n_permutations, size):
        draws = range(start, min(start + size, 1 + n_permutations))
        orders = np.stack([rng.permutation(n_words) if draw else np.arange(n_words) for draw in draws])
        predicted = _refit(columns, folds, values.take(orders, axis=1).reshape(-1, n_words))
        yield from zip(orders, predicted.reshape(n_dimensions, -1, n_words).swapaxes(0, 1), strict=True)


def _refit(columns: np.ndarray, folds: list[_Fold], targets: Targets) -> Targets:
    """Each penalty is chosen by generalised cross-validation, which unlike leave-one-out needs no pass over words."""
    predictions = np.empty_like(targets)
    sums, squares = targets.sum(axis=1), np.einsum("tw,tw->t", targets, targets)
    crosses = [targets[:, fold.test] @ columns[fold.test] for fold in folds if fold.mean is not None]
    all_crosses = sum(crosses)
    for index, fold in enumerate(folds):
        test = targets[:, fold.test]
        n_train = targets.shape[1] - test.shape[1]
        means = (sums - test.sum(axis=1)) / n_train
        if fold.mean is None:
            projected = np.delete(targets, fold.test, axis=1) @ fold.to_axes
        else:
            projected = (all_crosses - crosses[index] - np.outer(n_train * means, _single(fold.mean))) @ fold.to_axes
        spared, explained = PENALTIES / (fold.eigenvalues[:, None] + PENALTIES), projected**2
        outside = squares - np.einsum("tw,tw->t", test, test) - n_train * means**2 - explained.sum(axis=1)
        errors = outside.clip(min=0)[:, None] + explained @ _single(spared**2)
        best = (errors / (n_train - 1 - (1 - spared).sum(axis=0)) ** 2).argmin(axis=1)
        projected *= _single(1 / (PENALTIES[:, None] + fold.eigenvalues))[best]
        predictions[:, fold.test] = projected @ fold.products.T + means[:, None]
    return predictions
