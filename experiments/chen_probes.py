"""Chen et al.'s third study (Figures 5 to 7), on Zhong's nouns and on English.

python experiments/chen_probes.py
"""

from pathlib import Path

import pandas as pd

import groundlab as gl

STUDIES = [
    ("zhong", "FacebookAI/xlm-roberta-base"),
    ("zhong", "google-bert/bert-base-multilingual-cased"),
    ("lancaster", "google-bert/bert-base-uncased"),
    ("lancaster", "openai-community/gpt2"),
]

rows = []
for norms, model in STUDIES:
    out = Path("runs/chen-probes", f"{norms}-{Path(model).name}")
    table = gl.probe(norms, out, model=model)
    spaces = pd.read_csv(out / "rsa.csv").iloc[0]
    best = table[table["layer"] == spaces["layer"]].set_index("dimension")
    rho = best["spearman"]
    rows.append(
        {"norms": norms, "model": Path(model).name, "n": best["n"].max(), "layer": int(spaces["layer"])}
        | {"mean": rho.mean(), "embeddings": (rho - best["over_embeddings"]).mean()}
        | {"untrained": best["untrained_spearman"].mean(), "mean R2": best["r2"].mean(), "max p": best["p_fdr"].max()}
        | {"visual": rho["visual"], "gustatory": rho["gustatory"], "its R2": best["r2"]["gustatory"]}
        | {"best": rho.idxmax(), "worst": rho.idxmin()}
        | spaces[["rho", "ci_low", "ci_high"]].to_dict()
    )
print(pd.DataFrame(rows).round(3).to_string(index=False))
