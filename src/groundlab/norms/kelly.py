"""The coded clues of Kelly et al. (2024). Written from a description of the file, and not run on it."""

from pathlib import Path

import pandas as pd

from groundlab.errors import GroundlabError, some_of
from groundlab.norms.lists import read_text_columns
from groundlab.norms.raw import RATER_HEADERS

CATEGORIES = ["taxonomic", "entity", "situation", "introspective"]
_ABSTRACT_CONDITIONS = ("abstract", "emotion")


def read_clues(path: Path) -> pd.DataFrame:
    """word, subset, label and rater for each clue in one of the four categories. The rater is empty if unknown."""
    table = pd.DataFrame(read_text_columns(path, ["concept", "condition"], ["labelmajor", *RATER_HEADERS]))
    clues = pd.DataFrame(
        {
            "word": table["concept"].str.lower(),
            "subset": table["condition"]
            .str.lower()
            .isin(_ABSTRACT_CONDITIONS)
            .map({True: "abstract", False: "concrete"}),
            "label": table["labelmajor"].str.lower(),
            "rater": next((table[name] for name in RATER_HEADERS if table[name].any()), ""),
        }
    )
    clues = clues[clues["label"].isin(CATEGORIES)]
    if clues.empty:
        raise GroundlabError(f"{path} needs a column labelMajor that holds {some_of(CATEGORIES)}. Is it Kelly's file?")
    return clues


def pooled_shares(clues: pd.DataFrame) -> pd.DataFrame:
    """Each word's share of each category, over all its clues."""
    return one_hot(clues).groupby("word").mean()


def one_hot(clues: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: clues["label"] == name for name in CATEGORIES}, dtype=float).set_index(clues["word"])
