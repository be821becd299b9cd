"""The evidence, done plainly with SciPy and scikit-learn, one feature, fold and dimension at a time."""

import numpy as np
from scipy.stats import pearsonr
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from groundlab.stats.ridge import PENALTIES


def score(by_prompt, ratings):
    return np.mean([pearsonr(values, ratings).statistic if np.ptp(values) else 0 for values in by_prompt])


def winner(dense, ratings):
    """`dense` is [prompt, word, feature]."""
    return int(np.argmax([score(dense[..., feature], ratings) for feature in range(dense.shape[-1])]))


def held_out(dense, ratings, folds):
    values = np.zeros(dense.shape[:2])
    for fold in np.unique(folds):
        train = folds != fold
        chosen = dense[..., winner(dense[:, train], ratings[train])].T
        scaler = StandardScaler().fit(chosen[train])
        values[:, ~train] = (scaler.transform(chosen[~train]) * (scaler.var_ > 0)).T
    return values


def partial(by_prompt, ratings, controls):
    def residual(values):
        return values - LinearRegression().fit(controls, values).predict(controls)

    return score([residual(values) for values in by_prompt], residual(ratings))


def ridge(dense, ratings, folds):
    wide, predictions = np.hstack(list(dense)), np.zeros_like(ratings)
    for fold in np.unique(folds):
        fitted = make_pipeline(StandardScaler(), RidgeCV(PENALTIES, alpha_per_target=True))
        predictions[folds == fold] = fitted.fit(wide[folds != fold], ratings[folds != fold]).predict(
            wide[folds == fold]
        )
    return predictions
