"""Ranking the authors' Gemma 3 4B activations against the Troche norms, beside a loop over scipy.stats.pearsonr.

python experiments/benchmarks/ranking.py FOLDER_WITH_PROMPT_JSON
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr
from timing import print_table, time_in_turn

from groundlab import load_norms
from groundlab.features.candidates import firing_under_every_prompt
from groundlab.features.ranking import rank_features
from groundlab.store.activations import find_prompt_files, read_prompt_files

activations = read_prompt_files(find_prompt_files(Path(sys.argv[1])))
ratings = load_norms("troche").loc[activations.words]
candidates = firing_under_every_prompt(activations)
# The loop gets its dense columns ready-made.
columns = [activations.of_feature(layer, feature) for layer, feature in candidates[["layer", "feature"]].to_numpy()]


def loop():
    dimensions = ratings.to_numpy().T.copy()
    return [[np.mean([pearsonr(x, y).statistic for x in prompts]) for prompts in columns] for y in dimensions]


rivals = {"groundlab": lambda: rank_features(activations, ratings, candidates), "pearsonr loop": loop}
results, seconds = time_in_turn(rivals, repeats=3)
ours = results["groundlab"].pivot(index="dimension", columns=["layer", "feature"], values="r")
np.testing.assert_allclose(ours.loc[ratings.columns].sort_index(axis=1), results["pearsonr loop"], atol=1e-12)
print(f"{len(candidates):,} features x {ratings.shape[1]} dimensions x 3 prompts x {len(ratings)} words")
print_table(seconds)
