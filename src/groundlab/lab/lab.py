"""The main job: cloze sentences, candidates, the ranking against norms, steering and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from groundlab.config import Config, dimension_name, load_config
from groundlab.errors import GroundlabError, some_of
from groundlab.features.candidates import filter_candidates, firing_under_every_prompt, noun_medians
from groundlab.features.corpus import load_corpus
from groundlab.features.ranking import rankable
from groundlab.lab.ranking import describe_norms, is_corpus_noun, publish_ranking
from groundlab.lab.recorder import Encoding, Recorder
from groundlab.lab.saes import obtain_saes
from groundlab.lab.steering import SteeringTask
from groundlab.norms import load_norms, load_words
from groundlab.sae.files import SaeFiles
from groundlab.store.activations import Activations
from groundlab.store.keys import digest
from groundlab.store.run import Run
from groundlab.tasks.coder import Coder, LocalCoder
from groundlab.tasks.prompts import Turn, load_prompt

if TYPE_CHECKING:
    from groundlab.models.model import Model
    from groundlab.sae.sae import Feature
    from groundlab.steering.interventions import Clamp


class Lab:
    """A config and its run folder. Each method computes what it needs, once, and keeps it in the folder."""

    def __init__(self, config: Config, out: str | Path, *, coder: Coder | None = None) -> None:
        self.config, self.folder = config, Run(out)
        self.folder.check_command("run")
        self._own_coder = coder
        self._recorder = Recorder(config, self.folder.cache)
        self._ranking: pd.DataFrame | None = None

    @classmethod
    def from_config(cls, source: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> "Lab":
        """From a preset or a TOML file. `overrides` maps dotted keys to values, as `--set` does."""
        return cls(load_config(source, overrides), out)

    @property
    def model(self) -> "Model":
        return self._recorder.model

    def run(self) -> Path:
        """Do the whole job, and return the report's path."""
        from groundlab.report import write_report

        self._check_inputs()
        unavailable = self._why_no_steering()
        if not unavailable and not self.folder.has("steering.csv"):
            self._task.coder.check()
        self._ranking = None  # the folder may have changed since it was published
        self.rank()
        if not unavailable:
            self._steer_components()
        self.folder.note(steering_unavailable=unavailable)
        return write_report(self.folder)

    def candidates(self) -> pd.DataFrame:
        """The features that pass the cloze filter, once for each category in which they do."""
        self._describe()
        if self._corpus is None:
            return firing_under_every_prompt(self._activations())
        categories = self._corpus.drop_duplicates("noun")["category"].tolist()
        min_nouns = self.config.candidates.min_nouns
        tables = [filter_candidates(layer, cloze.matrix, categories, min_nouns) for layer, cloze in self._cloze.items()]
        return pd.concat(tables, ignore_index=True)

    def rank(self, norms: str | Path | None = None) -> pd.DataFrame:
        """Every candidate on every dimension. Given other norms, the lab and its folder switch to them."""
        if norms is not None and str(norms) != self.config.norms:
            other = Lab(self.config.model_copy(update={"norms": str(norms)}), self.folder.folder)
            _ = other._ranked_words  # refuse bad norms before anything changes
            self.config, self._norms, self._ranking = other.config, other._norms, None
        if self._ranking is None:
            candidates, config = self.candidates(), self.config
            self.folder.write_table("layers.csv", self._layer_table(candidates))
            n_left_out = len(self._norms) - len(self._ranked_words)
            self._ranking = publish_ranking(
                self.folder,
                self._activations(),
                candidates,
                self._norms,
                n_left_out,
                config.ranking.permutations,
                config.seed,
            )
        return self._ranking.copy()

    def feature(self, layer: int, index: int) -> "Feature":
        """Any feature of this lab's SAEs, with its dose unit."""
        self._describe()
        if layer not in self._saes:
            raise GroundlabError(f"This lab has no SAE at layer {layer}. Choose one of {some_of(self._saes)}.")
        feature = self._recorder.load_sae(self._saes[layer], layer).feature(index, model=self.config.model)
        return replace(feature, dose_unit=self._dose_unit(layer, index))

    def top_feature(self, name: str) -> "Feature":
        """The best feature for a dimension, or else for a component: the best on any of its dimensions."""
        ranking, components = self.rank(), self._components()
        known = ranking["dimension"].unique().tolist()
        dimensions = [dimension_name(name)] if dimension_name(name) in known else components.get(name)
        if dimensions is None:
            raise GroundlabError(
                f"{name!r} is no dimension or component. Use one of {some_of([*known, *components], 30)}."
            )
        winner = _winner(ranking, dimensions)
        return self.feature(winner.layer, winner.feature)

    def ablation(self, clamps: Sequence["Clamp"]) -> pd.DataFrame:
        """Each clamp's effect on each category's share, against the unsteered model and random directions."""
        if not clamps:
            raise GroundlabError("No clamps were given. Pass a list such as [gl.Clamp(feature, dose=2)].")
        for feature in (clamp.feature for clamp in clamps):
            if feature.model not in (None, self.config.model):
                raise GroundlabError(
                    f"Feature {feature} is of {feature.model}, not {self.config.model}. Use its own lab."
                )
        self._describe()
        named = {repr(clamp): clamp for clamp in clamps}
        if len(named) < len({clamp.key for clamp in clamps}):
            named = {f"{clamp!r} ({number})": clamp for number, clamp in enumerate(clamps, 1)}
        return self._task.summarise(
            self._task.run([(clamp, {"condition": name}) for name, clamp in named.items()])
        ).table

    def _steer_components(self) -> None:
        settings, ranking = self.config.steering, self.rank()
        winners = {name: _winner(ranking, dimensions) for name, dimensions in self._components().items()}
        plans = [
            {
                "condition": name,
                "target": settings.components[name].target,
                **winner._asdict(),
                "dose": settings.doses.get(self._saes[winner.layer].name, {}).get(winner.feature, settings.dose),
                "dose_unit": self._dose_unit(winner.layer, winner.feature),
            }
            for name, winner in winners.items()
        ]

        def compute() -> list[dict[str, Any]]:
            from groundlab.steering.interventions import Clamp

            return self._task.run([(Clamp(self.feature(p["layer"], p["feature"]), dose=p["dose"]), p) for p in plans])

        # Cached as a whole too, so that an unchanged rerun loads no SAE and no coder.
        saes = [self._sae_identities[str(plan["layer"])] for plan in plans]
        key = (self._task.key, self._task.reader_key, plans, saes, settings.random_directions)
        effects = self._task.summarise(self.folder.cache.json("steering", key, compute))
        self.folder.write_rows("answers.jsonl", effects.answers)
        self.folder.write_table("word_shares.csv", effects.word_shares)
        self.folder.write_table("steering.csv", effects.table)

    def _components(self) -> dict[str, list[str]]:
        """Those that have a dimension in these norms."""
        ranked = rankable(self._norms.loc[self._ranked_words]).columns
        components = self.config.steering.components
        present = {name: [d for d in component.dimensions if d in ranked] for name, component in components.items()}
        return {name: dimensions for name, dimensions in present.items() if dimensions}

    def _why_no_steering(self) -> str | None:
        if not self.config.steering.enabled:
            return "`steering.enabled` is false"
        if not self._components():
            return "no dimension of these norms belongs to a component; `steering.components` maps them"
        return self._why_no_coder()

    def _why_no_coder(self) -> str | None:
        if self.config.language != "en" and self._own_coder is None:
            return f"the local coder reads English only, and `language` is {self.config.language!r}"
        return None

    @cached_property
    def _task(self) -> SteeringTask:
        if reason := self._why_no_coder():
            raise GroundlabError(f"Answers cannot be coded: {reason}. Give the Lab a `coder=` of your own.")
        config = self.config
        coder = self._own_coder or LocalCoder(config.coder.encoder, config.device)
        words = load_words(config.steering.words, config.language)
        return SteeringTask(self._recorder, coder, load_prompt(config.steering.prompt), words)

    @cached_property
    def _corpus(self) -> pd.DataFrame | None:
        return None if self.config.corpus == "none" else load_corpus(self.config.corpus)

    @cached_property
    def _norms(self) -> pd.DataFrame:
        return load_norms(self.config.norms, self.config.language)

    @cached_property
    def _prompts(self) -> list[Turn]:
        return [load_prompt(prompt) for prompt in self.config.ranking.prompts]

    @property
    def _ranked_words(self) -> list[str]:
        """The norms' words, less the corpus's nouns, which chose the candidates."""
        nouns = [] if self._corpus is None else self._corpus["noun"].unique().tolist()
        kept = self._norms[~is_corpus_noun(self._norms.index, nouns, self.config.language)]
        if kept.empty:
            raise GroundlabError(
                f"Every word of {self.config.norms} is a noun of the cloze corpus, and those are left out of the "
                "ranking. Use other norms or another corpus."
            )
        return rankable(kept).index.tolist()

    @cached_property
    def _saes(self) -> dict[int, SaeFiles]:
        sentences = [] if self._corpus is None else self._corpus["sentence"].tolist()
        return obtain_saes(self._recorder, self._prompts, sentences)

    @property
    def _sae_identities(self) -> dict[str, dict[str, str]]:
        return {str(layer): {"name": sae.name, "revision": sae.revision} for layer, sae in self._saes.items()}

    def _check_inputs(self) -> dict[str, Any]:
        """Read all that is quick to read, so that a mistake shows before any long work. Returns it for the manifest."""
        config, corpus = self.config, self._corpus
        _ = self._ranked_words
        inputs: dict[str, Any] = {"norms": describe_norms(config.norms, self._norms), "corpus": None, "steering": None}
        if corpus is not None:
            if (largest := corpus.groupby("category")["noun"].nunique().max()) < config.candidates.min_nouns:
                raise GroundlabError(
                    f"The corpus's largest category has {largest} nouns, and a candidate must fire on "
                    f"{config.candidates.min_nouns}. Add nouns, or lower `candidates.min_nouns`."
                )
            about = {
                "hash": digest(corpus.to_csv()),
                "sentences": len(corpus),
                "nouns": corpus["noun"].unique().tolist(),
            }
            inputs["corpus"] = {"name": config.corpus, "min_nouns": config.candidates.min_nouns, **about}
        if not self._why_no_steering():
            task = self._task
            inputs["steering"] = {
                "hash": digest(task.turns),
                "seeds": task.seeds,
                "coder": task.coder.key,
                "reader": task.reader_key,
            }
        return inputs | {"prompts_hash": digest(self._prompts), "model": self._recorder.identity}

    def _describe(self) -> None:
        config, inputs = self.config, self._check_inputs()
        settings = {"config": config.model_dump(), "language": config.language, "seed": config.seed}
        self.folder.describe("run", settings | {"saes": self._sae_identities} | inputs)

    @cached_property
    def _cloze(self) -> dict[int, Encoding]:
        """Each noun's median activations."""
        if self._corpus is None:
            return {}
        noun_of = pd.factorize(self._corpus["noun"])[0]
        turns = [Turn(None, prefix) for prefix in self._corpus["prefix"]]
        medians = partial(noun_medians, noun_of=noun_of)
        return self._recorder.encode(turns, self._saes, "the cloze sentences", medians, noun_of.tolist())

    def _encode_words(self) -> dict[int, Encoding]:
        turns = [prompt.about(word) for prompt in self._prompts for word in self._ranked_words]
        return self._recorder.encode(turns, self._saes, "the rated words")

    def _activations(self) -> Activations:
        return Activations(self._ranked_words, {layer: words.matrix for layer, words in self._encode_words().items()})

    def _dose_unit(self, layer: int, index: int) -> float | None:
        """The highest median of any noun of the corpus or, with no corpus, the highest activation on a rated word."""
        highest = float((self._cloze or self._encode_words())[layer].matrix[:, [index]].max())
        return highest if highest > 0 else None

    def _layer_table(self, candidates: pd.DataFrame) -> pd.DataFrame:
        rows = []
        for layer, words in self._encode_words().items():
            row = {"layer": layer, "n_features": words.matrix.shape[1]}
            row["n_candidates"] = candidates.loc[candidates["layer"] == layer, "feature"].nunique()
            if cloze := self._cloze.get(layer):
                row["n_active"] = len(np.unique(cloze.matrix.indices))
                row |= {"cloze_l0": cloze.l0, "cloze_explained_variance": cloze.explained_variance}
            rows.append(row | {"words_l0": words.l0, "words_explained_variance": words.explained_variance})
        return pd.DataFrame(rows)


class _Winner(NamedTuple):
    dimension: str
    layer: int
    feature: int


def _winner(ranking: pd.DataFrame, dimensions: Sequence[str]) -> _Winner:
    best = ranking[ranking["dimension"].isin(dimensions)].nlargest(1, "r").iloc[0]
    return _Winner(best["dimension"], int(best["layer"]), int(best["feature"]))
