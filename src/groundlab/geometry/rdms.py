"""Dissimilarities between words, in condensed form, from vectors, ratings or people's judgments. A gap is NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.distance import pdist, squareform

from groundlab.stats.ranks import rank, spearman
from groundlab.stats.reliability import stepped_up

Rdm = Float[np.ndarray, " pair"]
Vectors = Float[np.ndarray, "word unit"]
_N_SPLITS = 50
_DECIMALS = 11  # so that rounding errors do not part distances that are equal


class Judged(NamedTuple):
    """What a panel found, and what any part of it did."""

    of_raters: Callable[[Bool[np.ndarray, " rater"]], Rdm]
    n_raters: int

    def pooled(self) -> Rdm:
        return self.of_raters(np.ones(self.n_raters, dtype=bool))


def standardised(vectors: Vectors) -> Vectors:
    """A unit that never varies becomes 0."""
    centred = vectors - vectors.mean(axis=0, dtype=float)
    return np.divide(centred, centred.std(axis=0), out=np.zeros_like(centred), where=np.ptp(vectors, axis=0) > 0)


def cosine_rdm(vectors: Vectors) -> Rdm:
    """A vector of zeros has no direction, so its pairs are gaps."""
    lengths = np.linalg.norm(vectors := np.asarray(vectors, dtype=float), axis=1, keepdims=True)
    directions = vectors / np.where(lengths > 0, lengths, np.nan)
    return (1 - squareform(directions @ directions.T, checks=False)).round(_DECIMALS)


def euclidean_rdm(ratings: Vectors) -> Rdm:
    return pdist(ratings).round(_DECIMALS)


def from_triplets(trials: Int[np.ndarray, "trial 3"], raters: np.ndarray | None, n_words: int) -> Judged:
    """The share of a pair's trials in which one of the two was odd. The odd word is last, and -1 is a word left out.

    With no raters named, each trial counts as one.
    """
    first, second = np.sort(trials[:, [[0, 1], [0, 2], [1, 2]]], axis=-1).transpose(2, 0, 1)
    n_pairs = n_words * (n_words - 1) // 2
    places = np.where(first < 0, n_pairs, first * (2 * n_words - first - 3) // 2 + second - 1)
    raters = np.arange(len(trials)) if raters is None else raters

    def of_raters(chosen: np.ndarray) -> Rdm:
        own = places[chosen[raters]]
        shown, parted = (np.bincount(cells.ravel(), minlength=n_pairs + 1)[:-1] for cells in (own, own[:, 1:]))
        return parted / np.where(shown, shown, np.nan)

    return Judged(of_raters, raters.max() + 1)


def from_matrices(matrices: Float[np.ndarray, "rater word word"]) -> Judged:
    cells = np.stack([squareform(matrix, checks=False) for matrix in matrices])
    values, present = np.nan_to_num(cells), ~np.isnan(cells)

    def of_raters(chosen: np.ndarray) -> Rdm:
        counts = present[chosen].sum(axis=0)
        return values[chosen].sum(axis=0) / np.where(counts, counts, np.nan)

    return Judged(of_raters, len(matrices))


def noise_ceiling(judged: Judged, seed: int) -> float:
    """The most that a model's rho could be: the root of the pooled matrix's split-half reliability."""
    rng, correlations = np.random.default_rng(seed), []
    for _ in range(_N_SPLITS * (judged.n_raters > 1)):
        half = rng.permutation(judged.n_raters) % 2 == 0
        first, second = judged.of_raters(half), judged.of_raters(~half)
        if (both := ~np.isnan(first + second)).sum() > 2:
            correlations.append(spearman(rank(first[both]), rank(second[both])))
    return stepped_up(float(np.mean(correlations))) ** 0.5 if correlations else np.nan


def triplet_accuracy(rdm: Rdm, trials: Int[np.ndarray, "trial 3"]) -> float:
    """How often the two words that people kept together are the closest of the three. A tie counts in part."""
    whole = trials[(trials >= 0).all(axis=1)]
    distances = squareform(rdm, checks=False)[whole[:, [0, 0, 1]], whole[:, [1, 2, 2]]]
    distances = distances[~np.isnan(distances).any(axis=1)]
    is_closest = distances == distances.min(axis=1, keepdims=True)
    return (is_closest[:, 0] / is_closest.sum(axis=1)).mean() if len(distances) else np.nan
