"""Statistics on pairs of words, in which it is the words that are independent.

A matrix of pairs is held as its upper triangle, in SciPy's condensed order.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.distance import num_obs_y, squareform
from scipy.stats import t as student

from groundlab.stats.ranks import N_RESAMPLES, Ranks
from groundlab.stats.selection import words_then_resamples

_SPARSE_BELOW = 0.1  # the share of pairs under which it is faster to pick them one by one
_BLOCK_CELLS = 2**16  # of a permuted matrix, small enough to stay in the processor's cache


class Pairs:
    """The pairs that are present on every side of a comparison."""

    def __init__(self, present: Bool[np.ndarray, " pair"], seed: int) -> None:
        self.present, self.n_words = present, num_obs_y(present)
        self._weights = words_then_resamples(self.n_words, N_RESAMPLES, seed).astype(np.float32)
        self._totals = self._sums(np.ones(1))

    def resample(self, values: np.ndarray) -> Float[np.ndarray, " draw"]:
        """Means when words are drawn with replacement. A word is never paired with a copy of itself."""
        with np.errstate(invalid="ignore"):
            return self._sums(values) / self._totals

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("dw,dw->d", self._weights @ _square(values, self.present), self._weights, dtype=float)


def _square(values: np.ndarray, present: Bool[np.ndarray, " pair"]) -> np.ndarray:
    cells = np.zeros(len(present), np.float32)
    cells[present] = values
    return squareform(cells, checks=False)


def permutation_p(
    moved: tuple[Ranks, np.ndarray], fixed: tuple[Ranks, np.ndarray], n_permutations: int, seed: int
) -> float:
    """One-sided, when the words of one matrix are shuffled: its rows and columns together.

    Each side is the ranks of all its own pairs, and where those are: a shuffle brings other pairs to face the gaps.
    """
    if np.isnan(moved[0].sd * fixed[0].sd):
        return np.nan
    first, second = _square(moved[0].scores, moved[1]), np.triu(_square(fixed[0].scores, fixed[1]))
    n, is_sparse = len(first), fixed[1].mean() < _SPARSE_BELOW
    step = max(1, _BLOCK_CELLS // n)
    rows, columns = np.nonzero(second) if is_sparse else np.empty((2, 0), dtype=int)
    values = second[rows, columns]
    blocks = [] if is_sparse else [(at, second[at : at + step, at:].ravel()) for at in range(0, n, step)]

    def product(order: np.ndarray) -> float:
        # Mode "clip" spares NumPy a check of every index.
        parts = (first[order[at : at + step]].take(order[at:], 1, mode="clip").ravel() @ own for at, own in blocks)
        return float(first[order[rows], order[columns]] @ values) if is_sparse else sum(map(float, parts))

    rng = np.random.default_rng([seed, 1])
    orders = [np.arange(n), *(rng.permutation(n) for _ in range(n_permutations))]
    with ThreadPoolExecutor(os.cpu_count() if len(blocks) > 1 else 1) as pool:
        products = np.fromiter(pool.map(product, orders), float)
    return float((products >= products[0] - 1e-6 * abs(products[0])).mean())


def partial_correlations(correlations: Float[np.ndarray, "draw column column"]) -> Float[np.ndarray, "draw other"]:
    """Of the first column with each other, given the rest. It is NaN where the rest leave nothing of either."""
    n_columns, partials = correlations.shape[-1], []
    is_defined = ~np.isnan(correlations).any(axis=(1, 2))
    correlations = np.nan_to_num(correlations)
    for other in range(1, n_columns):
        pair, rest = [0, other], [column for column in range(1, n_columns) if column != other]
        cross, among = correlations[:, pair][:, :, rest], correlations[:, rest][:, :, rest]
        left = correlations[:, pair][:, :, pair] - cross @ np.linalg.pinv(among, hermitian=True) @ cross.mT
        variances = np.diagonal(left, axis1=1, axis2=2)
        is_left = is_defined & (variances > 1e-9).all(axis=1)
        partials.append(left[:, 0, 1] / np.sqrt(np.where(is_left, variances.prod(axis=1), np.nan)))
    return np.column_stack(partials).clip(-1, 1)


def williams_test(r12: float, r13: float, r23: float, n: int) -> tuple[float, float]:
    """t and the two-sided p for r12 against r13, on n independent observations, which pairs of words are not."""
    determinant = 1 - r12**2 - r13**2 - r23**2 + 2 * r12 * r13 * r23
    spread = 2 * (n - 1) / (n - 3) * determinant + ((r12 + r13) / 2) ** 2 * (1 - r23) ** 3
    t = (r12 - r13) * np.sqrt((n - 1) * (1 + r23) / spread) if spread > 1e-15 else np.nan
    return t, 2 * student.sf(abs(t), n - 3)
