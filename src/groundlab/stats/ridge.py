"""Cross-validated ridge regression in kernel form, for many more columns than words."""

import numpy as np
from jaxtyping import Float
from scipy.sparse import csc_array, issparse

from groundlab.stats.selection import (
    N_FOLDS,
    SPARSE_BELOW,
    Columns,
    Ratings,
    dense,
    mean_and_inverse_sd,
    training_weights,
)

PENALTIES = 10 ** np.arange(1, 7.25, 0.5)
_BLOCK_COLUMNS = 4096

Kernels = Float[np.ndarray, "fold word word"]


def fold_kernels(prompts: Columns, folds: np.ndarray) -> Kernels:
    """Products between words over all prompts' columns side by side, scaled by each training fold's SD.

    The kernels of two sets of columns add up to that of their union.
    """
    weights, n_words = training_weights(folds), len(folds)
    kernels = np.zeros((N_FOLDS, n_words, n_words))
    for matrix in prompts:
        if issparse(matrix):
            matrix = csc_array(matrix, dtype=float)
            is_rare = np.diff(matrix.indptr) < SPARSE_BELOW * n_words
            rare, matrix = matrix[:, is_rare].tocsr(), matrix[:, ~is_rare]
            for kernel, inverse_sd in zip(kernels, mean_and_inverse_sd(weights, rare)[1], strict=True):
                scaled = (rare * inverse_sd).tocsr()
                kernel += (scaled @ scaled.T).toarray()
        for start in range(0, matrix.shape[1], _BLOCK_COLUMNS):
            block = dense(matrix[:, start : start + _BLOCK_COLUMNS])
            inverse_sds = mean_and_inverse_sd(weights, block)[1].astype(np.float32)
            centred = (block - block.mean(axis=0)).astype(np.float32)
            for kernel, inverse_sd in zip(kernels, inverse_sds, strict=True):
                scaled = centred * inverse_sd
                kernel += scaled @ scaled.T
    return kernels


def ridge_predictions(kernels: Kernels, ratings: Ratings, folds: np.ndarray) -> Ratings:
    """Held-out predictions. Each dimension's penalty is chosen by leave-one-out inside the training folds."""
    predictions = np.zeros_like(ratings)
    for fold, kernel in enumerate(kernels):
        is_train = folds != fold
        centred, mean = centred_on(kernel, is_train), ratings[is_train].mean(axis=0)
        eigenvalues, basis = np.linalg.eigh(centred[is_train])  # one factorisation for every penalty and dimension
        weights = basis @ dual_weights(basis, eigenvalues.clip(min=0), ratings[is_train] - mean, PENALTIES)
        predictions[~is_train] = centred[~is_train] @ weights + mean
    return predictions


def centred_on(kernel: Float[np.ndarray, "word word"], is_train: np.ndarray) -> Float[np.ndarray, "word train"]:
    """The products of every word with the training words, about the training words' mean."""
    centred = kernel[:, is_train] - kernel[:, is_train].mean(axis=1, keepdims=True)
    return centred - centred[is_train].mean(axis=0)


def ridge_weights(
    inputs: Float[np.ndarray, "word column"], ratings: Ratings, penalties: np.ndarray = PENALTIES
) -> Float[np.ndarray, "column dimension"]:
    """Fitted on all words with standardised columns, and given in the columns' own units."""
    sds = inputs.std(axis=0, dtype=float)
    inverse_sds = np.divide(1, sds, out=np.zeros_like(sds), where=sds > 0)
    basis, lengths, axes = np.linalg.svd((inputs - inputs.mean(axis=0, dtype=float)) * inverse_sds, full_matrices=False)
    weights = dual_weights(basis, lengths**2, ratings - ratings.mean(axis=0), penalties)
    return (axes.T * inverse_sds[:, None]) @ (lengths[:, None] * weights)


def dual_weights(
    basis: Float[np.ndarray, "word axis"], eigenvalues: np.ndarray, centred: Ratings, penalties: np.ndarray
) -> Float[np.ndarray, "axis dimension"]:
    """In a kernel's eigenbasis, at each dimension's penalty of least leave-one-out error."""
    projected = basis.T @ centred.astype(basis.dtype)
    shrinkage = (eigenvalues[:, None] / (eigenvalues[:, None] + penalties)).astype(basis.dtype)
    not_leverage = (1 - 1 / len(basis) - basis**2 @ shrinkage).clip(min=np.finfo(basis.dtype).eps)
    fitted = basis @ (shrinkage[:, :, None] * projected[:, None]).reshape(
        len(projected), centred.shape[1] * len(penalties)
    )
    errors = (centred[:, None] - fitted.reshape(len(basis), len(penalties), -1)) / not_leverage[:, :, None]
    return projected / (eigenvalues[:, None] + penalties[(errors**2).mean(axis=0).argmin(axis=0)])
