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

_BLOCK_CELLS = 2**16  # of a permuted matrix, small enough to stay in the processor's cache


class Pairs:
    """The pairs that are present on every side of a comparison."""

    def __init__(self, present: Bool[np.ndarray, " pair"], seed: int) -> None:
        self.present, self.seed, self.n_words = present, seed, num_obs_y(present)
        self._weights = words_then_resamples(self.n_words, N_RESAMPLES, seed).astype(np.float32)
        self._totals = self._sums(np.ones(1))

    def resample(self, values: np.ndarray) -> Float[np.ndarray, " draw"]:
        """Means when words are drawn with replacement. A word is never paired with a copy of itself."""
        with np.errstate(invalid="ignore"):
            return self._sums(values) / self._totals

    def permutation_p(self, first: Ranks, second: Ranks, n_permutations: int) -> float:
        """One-sided, when the words of the first side are shuffled: its rows and columns together."""
        if np.isnan(first.sd * second.sd) or not n_permutations:
            return np.nan
        moved, fixed, n = self._square(first.scores), np.triu(self._square(second.scores)), self.n_words
        step = max(1, _BLOCK_CELLS // n)
        blocks = [(start, fixed[start : start + step, start:].ravel()) for start in range(0, n, step)]

        def product(order: np.ndarray) -> float:
            # Mode "clip" spares NumPy a check of every index.
            parts = (moved[order[at : at + step]].take(order[at:], 1, mode="clip").ravel() for at, _ in blocks)
            return sum(float(part @ block) for part, (_, block) in zip(parts, blocks, strict=True))

        rng = np.random.default_rng([self.seed, 1])
        orders = [np.arange(n), *(rng.permutation(n) for _ in range(n_permutations))]
        with ThreadPoolExecutor(os.cpu_count() if len(blocks) > 1 else 1) as pool:
            products = np.fromiter(pool.map(product, orders), float)
        return float((products >= products[0] - 1e-6 * abs(products[0])).mean())

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("dw,dw->d", self._weights @ self._square(values), self._weights, dtype=float)

    def _square(self, values: np.ndarray) -> np.ndarray:
        cells = np.zeros(len(self.present), np.float32)
        cells[self.present] = values
        return squareform(cells, checks=False)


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
