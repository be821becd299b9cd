"""Iaia et al.'s analysis, across layers, on the THINGS judgments and on the Troche space.

    python experiments/iaia_rsa.py FOLDER

FOLDER holds RDM48_triplet.mat, words48.mat, test_triplets.csv and item_names.tsv (Hebart et al., 2019 and 2020).
"""

import sys
from pathlib import Path

import pandas as pd

import groundlab as gl

things = Path(sys.argv[1])
PEOPLE = {
    "things-48": {"rdm": things / "RDM48_triplet.mat", "items": things / "words48.mat"},
    "things-triplets": {"triplets": things / "test_triplets.csv", "items": things / "item_names.tsv"},
    "troche": {"norms": "troche"},
}

for name, people in PEOPLE.items():
    for model in ("google-bert/bert-base-uncased", "openai-community/gpt2"):
        out = Path("runs/iaia-rsa", f"{name}-{Path(model).name}")
        table = gl.rsa(out, model=model, **people)
        best = table.loc[[table["rho"].idxmax()]]
        partial, removal = (pd.read_csv(out / f"{own}.csv") for own in ("partial", "removal"))
        layer = best["layer"].item()
        print(f"\n{name}, {model}. By layer, from the embeddings up: {table['rho'].round(2).tolist()}")
        for own in (
            best,
            partial[partial["layer"].isna() | (partial["layer"] == layer)],
            removal.query("layer == @layer"),
        ):
            print(own.round(3).to_string(index=False))
