"""All the evidence and baselines for the authors' activations, beside plain SciPy and scikit-learn loops.

    python experiments/benchmarks/evidence.py FOLDER_WITH_PROMPT_JSON
    python experiments/benchmarks/evidence.py --all-layers     # peak memory at 34 layers of 16k features

The loops call pearsonr once for each prompt, on all features at once. They are timed on the stated fractions of the
work and scaled up, and they leave out the intervals, the best-k baselines and the best of all features.
"""

import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import random_array
from scipy.stats import pearsonr
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table, time_in_turn

from groundlab import load_norms
from groundlab.features.baselines import Residuals, compare_baselines
from groundlab.features.candidates import firing_under_every_prompt
from groundlab.features.evidence import N_RESELECTIONS, weigh_evidence
from groundlab.features.ranking import rank_features
from groundlab.stats.ridge import PENALTIES, fold_kernels, ridge_predictions
from groundlab.stats.selection import N_FOLDS, assign_folds
from groundlab.store.activations import Activations, find_prompt_files, read_prompt_files

N_PERMUTATIONS = 1000
ratings = load_norms("troche")


def everything(activations, residuals=None):
    candidates = firing_under_every_prompt(activations)
    ranking = rank_features(activations, ratings, candidates)
    evidence = weigh_evidence(activations, ratings, ranking, ratings[["visual_form"]], N_PERMUTATIONS, seed=0)
    return evidence, compare_baselines(activations, ratings, candidates, residuals, max_words=1500, seed=0)


def all_layers():
    """Uniformly scattered activations at L0 100 make nearly every feature a candidate, which is the worst case."""
    shape = (3 * len(ratings), 16384)
    layers = {n: random_array(shape, density=100 / 16384, format="csr", dtype=np.float32, rng=n) for n in range(34)}
    activations, start = Activations(ratings.index.tolist(), layers), time.perf_counter()

    def residuals(layer):
        resid = np.random.default_rng(layer).standard_normal((3, len(ratings), 2560), dtype=np.float32)
        return Residuals(resid, resid[0, :4])

    everything(activations, residuals)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(
        f"{len(firing_under_every_prompt(activations)):,} candidates {time.perf_counter() - start:.0f} s, {peak:.2f} GB"
    )


def against_loops(folder):
    activations = read_prompt_files(find_prompt_files(folder))
    y, candidates = ratings.loc[activations.words].to_numpy(), firing_under_every_prompt(activations)
    columns = np.stack(
        [activations.of_feature(*place) for place in candidates[["layer", "feature"]].to_numpy()], axis=1
    )
    by_layer = [[m[:, np.unique(m.indices)] for m in activations.by_prompt(layer)] for layer in activations.layers]
    wide = [np.hstack([matrix.toarray() for matrix in prompts]) for prompts in by_layer]
    folds, rng = assign_folds(len(y), 0), np.random.default_rng(0)
    train = folds != 0
    warnings.simplefilter("ignore")  # pearsonr warns of constant features

    def search(rows, target):
        return np.mean([np.nan_to_num(pearsonr(prompt[:, rows], target, axis=1).statistic) for prompt in columns], 0)

    def ridge(matrix):
        fitted = make_pipeline(StandardScaler(), RidgeCV(PENALTIES, alpha_per_target=True)).fit(matrix[train], y[train])
        return fitted.predict(matrix[~train])

    n_searches = y.shape[1] * (1 + N_PERMUTATIONS + N_RESELECTIONS + 2 * N_FOLDS)
    rivals = {
        "groundlab": lambda: everything(activations),
        "searches": lambda: [search(slice(None), rng.permutation(y[:, 0])).max() for _ in range(50)],
        "ridge": lambda: [ridge(matrix) for matrix in [*wide, np.hstack(wide)]],
    }
    results, seconds = time_in_turn(rivals, repeats=3)
    np.testing.assert_allclose(results["groundlab"][0]["r"], [search(slice(None), own).max() for own in y.T])
    kernels = fold_kernels([matrix for prompts in by_layer for matrix in prompts], folds)
    np.testing.assert_allclose(ridge_predictions(kernels, y, folds)[~train], results["ridge"][-1], atol=1e-2)
    loops = (pd.Series(seconds["searches"]) * n_searches / 50 + pd.Series(seconds["ridge"]) * N_FOLDS).tolist()
    print(f"The loops ran 50 of {n_searches:,} searches and 1 of {N_FOLDS} ridge folds.")
    print_table({"groundlab": seconds["groundlab"], "SciPy and scikit-learn, scaled up": loops})


all_layers() if sys.argv[1] == "--all-layers" else against_loops(Path(sys.argv[1]))
