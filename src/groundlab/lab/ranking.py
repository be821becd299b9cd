"""The ranking stage, on fresh activations or on stored ones."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from groundlab.config import RankingConfig
from groundlab.errors import GroundlabError
from groundlab.features.candidates import firing_under_every_prompt
from groundlab.features.ranking import best_features, chance_levels, rank_features, shared_ratings
from groundlab.norms import load_norms
from groundlab.norms.registry import NORMS
from groundlab.store.activations import (
    Activations,
    find_prompt_files,
    load_activations,
    read_prompt_files,
    save_activations,
)
from groundlab.store.keys import digest, file_sha256
from groundlab.store.run import Run


def describe_norms(source: str | Path, norms: pd.DataFrame) -> dict[str, Any]:
    known = NORMS.get(str(source))
    credit = {"citation": known.citation, "licence": known.licence} if known else {}
    return {"name": str(source), "hash": digest(norms.to_csv()), **credit}


def is_corpus_noun(words: pd.Index, nouns: Collection[str], language: str) -> Any:
    """English norms are read in lower case, whatever the corpus's spelling."""
    return words.str.lower().isin({noun.lower() for noun in nouns}) if language == "en" else words.isin(nouns)


def publish_ranking(
    run: Run,
    activations: Activations,
    candidates: pd.DataFrame,
    norms: pd.DataFrame,
    n_corpus_nouns: int,
    permutations: int,
    seed: int,
) -> pd.DataFrame:
    ratings = shared_ratings(activations, norms)
    ranking = rank_features(activations, ratings, candidates)
    chance = chance_levels(activations, ratings, candidates, permutations, seed)
    save_activations(run.folder / "activations.safetensors", activations)
    run.write_table("candidates.csv", candidates)
    long = pd.concat({name: ratings[name].dropna() for name in ratings}, names=["dimension", "word"])
    run.write_table("ratings.csv", long.reset_index(name="rating"))
    run.write_table("ranking.csv", ranking)
    run.write_table("best_features.csv", best_features(ranking, chance))
    run.note(
        ranked={
            "words_in_norms": len(norms),
            "corpus_nouns_left_out": n_corpus_nouns,
            "words": len(ratings),
            "prompts": activations.n_prompts,
            "permutations": permutations,
            "undefined_dimensions": [name for name in norms if name not in ratings],
        }
    )
    return ranking


def rank_stored(
    activations: str | Path, norms: str | Path, out: str | Path, *, language: str | None = None, seed: int = 0
) -> pd.DataFrame:
    """Rank the features of a run, or of a folder of prompt*.json files, against any norms. No model is needed."""
    from groundlab.report import write_report

    source, run = Path(activations), Run(out)
    if source.resolve() == run.folder.resolve():
        raise GroundlabError(f"The new ranking would replace the one in {source}. Give another folder as --out.")
    run.check_command("rank")
    origin = Run(source) if (source / "manifest.json").exists() else None
    about = origin.manifest if origin else {}
    language = language or about.get("language", "en")
    table = load_norms(norms, language)
    if origin is None:
        files = find_prompt_files(source)
        stored = read_prompt_files(files)
        candidates = firing_under_every_prompt(stored)
    elif origin.has("activations.safetensors"):
        files = [source / "activations.safetensors", source / "candidates.csv"]
        stored, candidates = load_activations(files[0]), origin.read_table("candidates.csv")
    else:
        raise GroundlabError(f"The run {source} stopped before its ranking. Finish it with `groundlab run`.")
    shared_ratings(stored, table)  # refuse before an earlier result is withdrawn

    carried = {key: about.get(key) for key in ("model", "saes", "corpus")}
    hashes = {file.name: file_sha256(file) for file in files}
    settings = {"activations": {"path": str(source), "sha256": hashes}, "norms": describe_norms(norms, table)}
    run.describe("rank", settings | carried | {"language": language, "seed": seed})
    if origin and origin.has("layers.csv"):
        run.write_table("layers.csv", origin.read_table("layers.csv"))
    n_left_out = int(is_corpus_noun(table.index, (about.get("corpus") or {}).get("nouns", []), language).sum())
    ranking = publish_ranking(run, stored, candidates, table, n_left_out, RankingConfig().permutations, seed)
    run.note(steering_unavailable="stored activations can be ranked, but steering needs the model")
    write_report(run)
    return ranking
