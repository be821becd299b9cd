"""Chen et al.'s second study, on Zhong's nouns and on English, beside their Table 3.

    python experiments/chen_table_3.py UNIHAN_IRG_SOURCES

Every one of Zhong's nouns has two characters, so strokes stand in for length. They are summed from
Unihan_IRGSources.txt of the Unicode Character Database, which may be compressed.
"""

import re
import sys
from pathlib import Path

import pandas as pd

import groundlab as gl
from groundlab.paths import read_text

OUT = Path("runs/chen-table-3")
PUBLISHED = {  # ln BF10 for zRT and for errors
    "pse": (15.48, 23.51),
    "minkowski3": (14.86, 25.82),
    "minkowski10": (14.54, 23.14),
    "max": (13.12, 20.93),
    "euclidean": (13.05, 22.07),
    "sum": (10.24, 15.10),
    "pc1": (8.51, 12.25),
    "pse_perceptual": (8.37, 21.07),
    "embodiment": (7.39, 10.17),
}

entries = re.findall(r"U\+(\w+)\tkTotalStrokes\t(\d+)", read_text(Path(sys.argv[1])))
strokes = {chr(int(code, 16)): int(count) for code, count in entries}
OUT.mkdir(parents=True, exist_ok=True)
of_nouns = {noun: sum(map(strokes.get, noun)) for noun in gl.load_norms("zhong").index}
pd.Series(of_nouns, name="strokes").to_csv(OUT / "strokes.csv", index_label="word")

tables = {"paper": pd.DataFrame(PUBLISHED, ["zRT", "ERR_asin"]).T}
for name, options in (("zhong", {"controls_file": OUT / "strokes.csv"}), ("lancaster", {})):
    table = gl.lexical_decision(name, OUT / name, **options)
    print(table.groupby("outcome", sort=False).agg({"n": "max", "r2_null": "max", "beta": "max", "delta_r2": "max"}))
    tables[name] = table.pivot(index="composite", columns="outcome", values="ln_bf10")[["zRT", "ERR_asin"]]
print(pd.concat(tables, axis=1).round(2).to_string())
