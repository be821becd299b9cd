"""The probe and RSA at the size of Chen et al.'s third study, beside scikit-learn and SciPy, on synthetic data.

python experiments/benchmarks/geometry.py
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata, spearmanr, zscore
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table, time_in_turn

from groundlab.geometry.alignment import Reference
from groundlab.stats.probe import PENALTIES, probe
from groundlab.stats.selection import assign_folds

N_WORDS, N_DIMENSIONS, N_PERMUTATIONS = 2859, 11, 1000
RSA_PERMUTATIONS, RSA_TIMED = 500, 10
rng = np.random.default_rng(0)


def stacked(vectors, ratings, folds):
    orders = [np.arange(N_WORDS), *(rng.permutation(N_WORDS) for _ in range(N_PERMUTATIONS))]
    targets = np.hstack([ratings[order] for order in orders])
    ridge = make_pipeline(StandardScaler(), RidgeCV(PENALTIES, alpha_per_target=True))
    predicted = cross_val_predict(ridge, vectors, targets, cv=PredefinedSplit(folds))
    rho = (zscore(rankdata(predicted, axis=0)) * zscore(rankdata(targets, axis=0))).mean(0).reshape(-1, N_DIMENSIONS)
    return predicted[:, :N_DIMENSIONS], (rho >= rho[0]).mean(axis=0)


def time_probe(n_units, repeats):
    vectors, folds = rng.normal(size=(N_WORDS, n_units)), assign_folds(N_WORDS, 0)
    ratings = vectors[:, :N_DIMENSIONS] * np.linspace(0, 1, N_DIMENSIONS) + rng.normal(size=(N_WORDS, N_DIMENSIONS))
    rivals = {
        "groundlab": lambda: probe(vectors, ratings, folds, N_PERMUTATIONS, 0),
        "scikit-learn, permutations stacked": lambda: stacked(vectors, ratings, folds),
    }
    results, seconds = time_in_turn(rivals, repeats)
    (predicted, p), (their_predicted, their_p) = results.values()
    np.testing.assert_allclose(predicted, their_predicted, atol=1e-4)
    np.testing.assert_allclose(p, their_p, atol=0.08)  # the two draw different shuffles
    print(f"\nProbe: {N_WORDS} words x {n_units} units, {N_DIMENSIONS} dimensions, {N_PERMUTATIONS} permutations")
    print_table(seconds)


def time_rsa():
    space = rng.normal(size=(N_WORDS, N_DIMENSIONS))
    people, model = pdist(space), pdist(space + rng.normal(size=space.shape))

    def loop():
        square = squareform(model)
        orders = [np.arange(N_WORDS), *(rng.permutation(N_WORDS) for _ in range(RSA_TIMED))]
        return [spearmanr(squareform(square[np.ix_(order, order)], checks=False), people)[0] for order in orders]

    rivals = {"groundlab": lambda: Reference(people, 0).align(model, RSA_PERMUTATIONS)[0], "spearmanr loop": loop}
    results, seconds = time_in_turn(rivals, repeats=3)
    np.testing.assert_allclose(results["groundlab"]["rho"], results["spearmanr loop"][0])
    seconds["spearmanr loop"] = [time * (1 + RSA_PERMUTATIONS) / (1 + RSA_TIMED) for time in seconds["spearmanr loop"]]
    print(f"\nRSA: {N_WORDS} words x {RSA_PERMUTATIONS} permutations; the loop is scaled up from {RSA_TIMED}")
    print_table(seconds)


time_rsa()
time_probe(200, repeats=2)
time_probe(768, repeats=1)
