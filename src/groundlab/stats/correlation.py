"""Pearson correlations of many sparse columns with many ratings, as matrix products."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csc_array, sparray

from groundlab.stats.selection import ready_to_multiply

_BLOCK_CELLS = 2**22


def unit_columns(matrix: sparray) -> csc_array:
    """Scale each column so that its deviations from its mean have length 1. A constant column becomes 0.

    The product of such a column with a centred unit vector is their Pearson r, and it stays sparse.
    """
    scaled = csc_array(matrix, dtype=np.float64, copy=True)
    n_rows, n_columns = scaled.shape
    counts = np.diff(scaled.indptr)
    column = np.repeat(np.arange(n_columns), counts)
    means = np.bincount(column, scaled.data, n_columns) / n_rows
    squares = np.bincount(column, (scaled.data - means[column]) ** 2, n_columns) + (n_rows - counts) * means**2
    varies = squares > n_rows * (1e-12 * means) ** 2  # more than the rounding of the mean
    scaled.data *= np.divide(1, np.sqrt(squares), out=np.zeros(n_columns), where=varies)[column]
    return scaled


def centre_and_scale(ratings: Float[np.ndarray, "word dimension"]) -> Float[np.ndarray, "word dimension"]:
    centred = ratings - ratings.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0)


def null_maxima(
    columns: csc_array, ratings: Float[np.ndarray, "word dimension"], n_permutations: int, seed: int
) -> Float[np.ndarray, "dimension permutation"]:
    """The largest product of any column with each dimension, when the ratings are shuffled among the words."""
    n_words, n_columns = columns.shape
    orders = np.tile(np.arange(n_words, dtype=np.int32), (n_permutations, 1))
    np.random.default_rng(seed).permuted(orders, axis=1, out=orders)
    orders = orders.T.copy()
    maxima = np.full((ratings.shape[1], n_permutations), -np.inf)
    size = max(1, _BLOCK_CELLS // max(n_words, n_permutations))
    for start in range(0, n_columns, size):
        block = ready_to_multiply(columns[:, start : start + size], np.float32)
        for dimension, values in enumerate(ratings.T.astype(np.float32)):
            np.maximum(maxima[dimension], (block.T @ values[orders]).max(axis=0), out=maxima[dimension])
    return maxima
