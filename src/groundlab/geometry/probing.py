"""Probe one layer's vectors for every dimension of some norms."""

import numpy as np
import pandas as pd

from groundlab.errors import GroundlabError
from groundlab.geometry.rdms import Vectors, euclidean_rdm, standardised
from groundlab.norms.joins import with_same_words
from groundlab.norms.reader import headword
from groundlab.stats.probe import MAX_COLUMNS_IF_TALL, MAX_WORDS_IF_WIDE, PENALTIES, probe, shuffled_fits
from groundlab.stats.ranks import N_RESAMPLES, rank, resampled_spearman, spearman, word_resampler
from groundlab.stats.ridge import ridge_weights
from groundlab.stats.selection import assign_folds

MIN_WORDS, _MAX_WORDS_TESTED = 20, 200


def check_probe_size(n_words: int, n_units: int) -> None:
    if n_words > MAX_WORDS_IF_WIDE and n_units > MAX_COLUMNS_IF_TALL:
        raise GroundlabError(
            f"A probe takes up to {MAX_WORDS_IF_WIDE:,} words or up to {MAX_COLUMNS_IF_TALL:,} units, and here are "
            f"{n_words:,} and {n_units:,}. Give --max-words {MAX_WORDS_IF_WIDE}."
        )


def probe_layer(vectors: Vectors, ratings: pd.DataFrame, n_permutations: int, seed: int) -> dict[str, np.ndarray]:
    """`predicted` [word, dimension], `p` [dimension], and `spearman` and `r2` [dimension, draw] with resamples."""
    found = {"predicted": np.full(ratings.shape, np.nan), "p": np.empty(ratings.shape[1])}
    found |= {name: np.empty((ratings.shape[1], 1 + N_RESAMPLES)) for name in ("spearman", "r2")}
    for dimensions, rows, values in with_same_words(ratings):
        columns = ratings.columns.get_indexer(pd.Index(dimensions))
        own = vectors if len(rows) == len(vectors) else vectors[rows]
        predicted, found["p"][columns] = probe(own, values, _folds(ratings.index[rows], seed), n_permutations, seed)
        found["predicted"][np.ix_(rows, columns)] = predicted
        resample = word_resampler(len(rows), seed)
        for column, guess, truth in zip(columns, predicted.T, values.T, strict=True):
            found["spearman"][column] = resampled_spearman(rank(guess), rank(truth), resample)
            centred = truth - truth.mean()
            with np.errstate(invalid="ignore", divide="ignore"):
                found["r2"][column] = 1 - resample((truth - guess) ** 2) / (
                    resample(centred**2) - resample(centred) ** 2
                )
    return found


def _folds(words: pd.Index, seed: int) -> np.ndarray:
    """A word's senses share a fold, since each gives the others away."""
    groups, headwords = pd.factorize(words.map(headword).str.lower())
    if len(headwords) < MIN_WORDS:
        raise GroundlabError(f"Apart from their senses, there are {len(headwords)} words. A probe needs {MIN_WORDS}.")
    return assign_folds(len(headwords), seed)[groups]


def space_p(vectors: Vectors, ratings: pd.DataFrame, n_permutations: int, seed: int) -> float:
    """Whether the predicted space is more like the rated one than when the ratings are shuffled and all is refitted.

    To shuffle the finished RDM is not enough. With no signal, predictions lean away from their ratings, and a distance
    does not care which way they lean.
    """
    rows = np.random.default_rng(seed).permutation(len(ratings))[:_MAX_WORDS_TESTED]
    fits = shuffled_fits(vectors, ratings.to_numpy(), _folds(ratings.index, seed), n_permutations, seed)
    rho = np.array([spearman(*(rank(euclidean_rdm(standardised(own[rows]))) for own in fit)) for fit in fits])
    return float((rho >= rho[0]).mean()) if n_permutations and np.isfinite(rho[0]) else np.nan


def predict(vectors: Vectors, ratings: pd.DataFrame, unrated: Vectors) -> pd.DataFrame:
    """From a fit on all the rated words, and within the range of their ratings."""
    columns: dict[str, np.ndarray] = {}
    for dimensions, rows, values in with_same_words(ratings):
        own = vectors[rows]
        predicted = (unrated - own.mean(axis=0, dtype=float)) @ ridge_weights(own, values, PENALTIES) + values.mean(
            axis=0
        )
        columns |= dict(zip(dimensions, predicted.clip(values.min(axis=0), values.max(axis=0)).T, strict=True))
    return pd.DataFrame(columns)[ratings.columns]
