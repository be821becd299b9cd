"""The ranking and the evidence for it, on fresh activations or on stored ones."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from groundlab.config.settings import EvidenceConfig
from groundlab.errors import GroundlabError
from groundlab.features.baselines import Residuals, category_directions, compare_baselines
from groundlab.features.candidates import firing_under_every_prompt
from groundlab.features.evidence import weigh_evidence
from groundlab.features.ranking import rank_features, shared_ratings
from groundlab.lab.inputs import Inputs, describe_norms, is_corpus_noun
from groundlab.lab.recorder import Recorder
from groundlab.norms import load_norms
from groundlab.norms.controls import load_controls
from groundlab.notices import tell
from groundlab.progress import progress_bar
from groundlab.store.activations import (
    Activations,
    find_prompt_files,
    load_activations,
    read_prompt_files,
    save_activations,
)
from groundlab.store.cache import ResidualCache, load_arrays, save_arrays
from groundlab.store.keys import digest, file_sha256
from groundlab.store.run import Run

RESIDUAL_INDEX = "residual_index.safetensors"
_WHOLE_NUMBERS = ("layer", "feature", "n", "n_controlled", "n_firing", "negative_layer", "negative_feature")


def publish_ranking(
    run: Run, activations: Activations, candidates: pd.DataFrame, norms: pd.DataFrame, n_corpus_nouns: int
) -> pd.DataFrame:
    ratings = shared_ratings(activations, norms)
    ranking = rank_features(activations, ratings, candidates)
    save_activations(run.folder / "activations.safetensors", activations)
    run.write_table("candidates.csv", candidates)
    long = pd.concat({name: ratings[name].dropna() for name in ratings}, names=["dimension", "word"])
    run.write_table("ratings.csv", long.reset_index(name="rating"))
    run.write_table("ranking.csv", ranking)
    counts = {"words_in_norms": len(norms), "corpus_nouns_left_out": n_corpus_nouns, "words": len(ratings)}
    run.note(ranked=counts | {"prompts": activations.n_prompts})
    return ranking


def publish_evidence(
    run: Run,
    activations: Activations,
    ranking: pd.DataFrame,
    norms: pd.DataFrame,
    controls: pd.DataFrame,
    residuals: Callable[[int], Residuals] | None,
    settings: EvidenceConfig,
) -> None:
    """Write evidence.csv and baselines.csv. Each is cached under all that the manifest says of its inputs."""
    manifest, seed = run.manifest, run.manifest["seed"]
    sources = [manifest.get(name) for name in ("activations", "model", "saes", "corpus", "prompts_hash", "norms")]
    key = digest(sources, seed, manifest["libraries"]["groundlab"])

    def evidence() -> dict:
        with progress_bar("Weighing the evidence", 1):
            table = weigh_evidence(activations, norms, ranking, controls, settings.permutations, seed)
        return table.astype(object).to_dict("list")

    def baselines() -> dict:
        with progress_bar("Comparing with baselines", 1) as advance:
            ratings = shared_ratings(activations, norms)
            table = compare_baselines(activations, ratings, ranking, residuals, settings.max_words, seed, advance)
        return table.astype(object).to_dict("list")

    found = pd.DataFrame(run.cache.json("evidence", (key, manifest["controls"], settings.permutations), evidence))
    others = pd.DataFrame(run.cache.json("baselines", (key, settings.max_words, residuals is None), baselines))
    ridge = others[(others["method"] == "ridge_features") & others["layer"].isna()]
    found["ridge_r"] = found["dimension"].map(dict(zip(ridge["dimension"], ridge["heldout_r"], strict=True)))
    run.write_table("baselines.csv", others.astype({"layer": "Int64"}))
    run.write_table("evidence.csv", found.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64")))
    run.note(permutations=settings.permutations)


def index_residuals(run: Run, recorder: Recorder, inputs: Inputs) -> None:
    """Note where the cache holds the rated words' residuals, with the cloze categories' directions."""
    if run.has(RESIDUAL_INDEX):
        return
    layers = recorder.config.layers
    index = {"ids": recorder.record(inputs.word_turns, layers, "Recording the rated words")}
    if inputs.corpus is not None and (categories := inputs.corpus["category"]).nunique() > 1:
        for layer in layers:
            resid = recorder.residuals(inputs.cloze_turns, layer)
            index[f"{layer}.directions"] = category_directions(resid, categories.to_numpy())
    save_arrays(run.folder / RESIDUAL_INDEX, index)


def stored_residuals(run: Run, activations: Activations) -> Callable[[int], Residuals] | None:
    """A reader of the residuals behind a run's activations, if its cache still has them."""
    if not run.has(RESIDUAL_INDEX):
        return None
    index, store = load_arrays(run.folder / RESIDUAL_INDEX), ResidualCache(run.cache, run.manifest["model"])
    if any(store.lacks(layer, index["ids"]).any() for layer in activations.layers):
        return None

    def read(layer: int) -> Residuals:
        by_prompt = np.stack(np.split(store.get(layer, index["ids"]), activations.n_prompts))
        return Residuals(by_prompt, index.get(f"{layer}.directions"))

    return read


def rank_stored(
    activations: str | Path,
    norms: str | Path,
    out: str | Path,
    *,
    controls: Sequence[str] | None = None,
    controls_file: str | Path | None = None,
    language: str | None = None,
    seed: int = 0,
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
    names, extra = None if controls is None else list(controls), str(controls_file) if controls_file else None
    settings = EvidenceConfig(controls=names, controls_file=extra)
    control_table = load_controls(table, settings, language)
    if origin is None:
        files = find_prompt_files(source)
        stored = read_prompt_files(files)
        candidates = firing_under_every_prompt(stored)
    elif origin.has("activations.safetensors"):
        files = [source / "activations.safetensors", source / "candidates.csv"]
        stored, candidates = load_activations(files[0]), origin.read_table("candidates.csv")
    else:
        raise GroundlabError(f"The run {source} stopped before its ranking. Finish it with `groundlab run`.")
    n_shared = len(shared_ratings(stored, table))  # refuse before an earlier result is withdrawn
    tell(f"{n_shared:,} of {len(table):,} words match the activations.")

    inputs = {key: about.get(key) for key in ("model", "saes", "corpus")} | describe_norms(norms, table, control_table)
    inputs["activations"] = {"path": str(source), "sha256": {file.name: file_sha256(file) for file in files}}
    run.describe("rank", inputs | {"language": language, "seed": seed})
    if origin and origin.has("layers.csv"):
        run.write_table("layers.csv", origin.read_table("layers.csv"))
    n_left_out = int(is_corpus_noun(table.index, (about.get("corpus") or {}).get("nouns", []), language).sum())
    ranking = publish_ranking(run, stored, candidates, table, n_left_out)
    residuals = stored_residuals(origin, stored) if origin else None
    publish_evidence(run, stored, ranking, table, control_table, residuals, settings)
    run.note(steering_unavailable="stored activations can be ranked, but steering needs the model")
    write_report(run)
    return ranking
