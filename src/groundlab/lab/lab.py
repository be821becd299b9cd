"""The main job: cloze sentences, candidates, the ranking and its evidence, steering and the report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from groundlab.config import Config, dimension_name, load_config
from groundlab.errors import GroundlabError, some_of
from groundlab.features.baselines import category_directions
from groundlab.features.candidates import filter_candidates, firing_under_every_prompt, noun_medians
from groundlab.lab.components import best_of, components_in, plan_clamps, why_no_steering
from groundlab.lab.health import refuse_misfits, sae_fit
from groundlab.lab.inputs import Inputs, read_inputs
from groundlab.lab.meaning import describe_features, example_texts
from groundlab.lab.ranking import RESIDUAL_INDEX, publish_evidence, publish_ranking, stored_residuals
from groundlab.lab.recorder import Encoding, Recorder
from groundlab.lab.saes import obtain_saes
from groundlab.lab.steering import SteeringTask, make_task
from groundlab.models.chat import Chat
from groundlab.sae.files import SaeFiles
from groundlab.store.activations import Activations
from groundlab.store.cache import save_arrays
from groundlab.store.keys import digest
from groundlab.store.run import Run
from groundlab.tasks.coder import Coder

if TYPE_CHECKING:
    from groundlab.models.model import Model
    from groundlab.sae.sae import Feature
    from groundlab.steering.interventions import Clamp

_MAX_FEATURES_DESCRIBED = 30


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
        if not self._why_no_steering and not self.folder.has("steering.csv"):
            self._task.coder.check()
        winners = self.evidence().dropna(subset="r").nlargest(_MAX_FEATURES_DESCRIBED, "r")
        described = self._meanings([(int(layer), int(index)) for layer, index in winners[["layer", "feature"]].values])
        self.folder.write_text("features.json", json.dumps(described))
        if not self._why_no_steering:
            self._steer_components()
        self.folder.note(steering_unavailable=self._why_no_steering)
        return write_report(self.folder)

    def health(self) -> pd.DataFrame:
        """How well each SAE fits the model on this lab's prompts. A poor fit is shown here, not refused."""
        self._check_inputs()  # not `_open`: a look at the SAEs leaves earlier results in place
        on_words, rows = self._on_words(), []
        for layer, words in on_words.items():
            parts = {"words": words} | ({"cloze": self._cloze[layer]} if self._cloze else {})
            dead = ~np.any([part.fired for part in parts.values()], axis=0)
            row = {"layer": layer, "n_features": len(dead), "dead_share": dead.mean()}
            for name, part in parts.items():
                row |= {f"{name}_l0": part.l0, f"{name}_explained_variance": part.explained_variance}
            rows.append(row)
        return sae_fit(self._recorder, self._saes, self._inputs).merge(pd.DataFrame(rows))

    def candidates(self) -> pd.DataFrame:
        """The features that pass the cloze filter, once for each category in which they do."""
        self._open()
        if self._inputs.corpus is None:
            return firing_under_every_prompt(self._activations())
        categories = self._inputs.corpus.drop_duplicates("noun")["category"].tolist()
        min_nouns = self.config.candidates.min_nouns
        tables = [filter_candidates(layer, cloze.matrix, categories, min_nouns) for layer, cloze in self._cloze.items()]
        return pd.concat(tables, ignore_index=True)

    def rank(self, norms: str | Path | None = None) -> pd.DataFrame:
        """Every candidate on every dimension. Given other norms, the lab and its folder switch to them."""
        if norms is not None and str(norms) != self.config.norms:
            config = self.config.model_copy(update={"norms": str(norms)})
            self._inputs, self.config, self._ranking = read_inputs(config), config, None
        self._open()
        if self._ranking is None or not self.folder.has("ranking.csv"):
            candidates, layers, inputs = self.candidates(), self.health(), self._inputs
            layers["n_candidates"] = [
                candidates["feature"][candidates["layer"] == n].nunique() for n in layers["layer"]
            ]
            if self._cloze:
                layers["n_active"] = [len(np.unique(cloze.matrix.indices)) for cloze in self._cloze.values()]
            self.folder.write_table("layers.csv", layers)
            n_left_out = len(inputs.norms) - len(inputs.words)
            self._ranking = publish_ranking(self.folder, self._activations(), candidates, inputs.norms, n_left_out)
        return self._ranking.copy()

    def evidence(self) -> pd.DataFrame:
        """For each dimension, whether its best feature is luck, a confound or a finding."""
        ranking, activations, inputs = self.rank(), self._activations(), self._inputs
        if not self.folder.has(RESIDUAL_INDEX):
            index = {"ids": self._recorder.record(inputs.word_turns, self.config.layers, "Recording the rated words")}
            if inputs.corpus is not None and (categories := inputs.corpus["category"]).nunique() > 1:
                for layer in self.config.layers:
                    resid = self._recorder.residuals(inputs.cloze_turns, layer)
                    index[f"{layer}.directions"] = category_directions(resid, categories.to_numpy())
            save_arrays(self.folder.folder / RESIDUAL_INDEX, index)
        residuals = stored_residuals(self.folder, activations)
        settings = self.config.evidence
        publish_evidence(self.folder, activations, ranking, inputs.norms, inputs.controls, residuals, settings)
        return self.folder.read_table("evidence.csv")

    def baselines(self) -> pd.DataFrame:
        """The held-out r of simpler and of larger methods, by dimension and layer. No layer means all of them."""
        self.evidence()
        return self.folder.read_table("baselines.csv")

    def feature(self, layer: int, index: int) -> "Feature":
        """Any feature of this lab's SAEs, with its dose unit."""
        self._open()
        if layer not in self._saes:
            raise GroundlabError(f"This lab has no SAE at layer {layer}. Choose one of {some_of(self._saes)}.")
        feature = self._recorder.load_sae(self._saes[layer], layer).feature(index, model=self.config.model)
        return replace(feature, dose_unit=self._dose_unit(layer, index))

    def top_feature(self, name: str) -> "Feature":
        """The best feature for a dimension, or else for a component: the best on any of its dimensions."""
        ranking, components = self.rank(), components_in(self.config, self._inputs)
        known = ranking["dimension"].unique().tolist()
        dimensions = [dimension_name(name)] if dimension_name(name) in known else components.get(name)
        if dimensions is None:
            choices = some_of([*known, *components], 30)
            raise GroundlabError(f"{name!r} is no dimension or component. Use one of {choices}.")
        winner = best_of(ranking, dimensions)
        return self.feature(winner["layer"], winner["feature"])

    def describe(self, feature: "Feature") -> dict[str, Any]:
        """What a feature means, as plain data in the form of features.json."""
        self._check_is_ours(feature)
        return self._meanings([(feature.layer, feature.index)])[0]

    def ablation(self, clamps: Sequence["Clamp"]) -> pd.DataFrame:
        """Each clamp's effect on each category's share, against the unsteered model and random directions."""
        if not clamps:
            raise GroundlabError("No clamps were given. Pass a list such as [gl.Clamp(feature, dose=2)].")
        for clamp in clamps:
            self._check_is_ours(clamp.feature)
        named = {repr(clamp): clamp for clamp in clamps}
        if len(named) < len({clamp.key for clamp in clamps}):
            named = {f"{clamp!r} ({number})": clamp for number, clamp in enumerate(clamps, 1)}
        conditions = self._task.run([(clamp, {"condition": name}) for name, clamp in named.items()])
        return self._task.summarise(conditions).table

    def _check_is_ours(self, feature: "Feature") -> None:
        self._open()
        own = self._saes.get(feature.layer)
        # A revision alone is not enough: all the SAEs of a hub repository share its commit.
        is_own_sae = own is not None and (own.name, own.revision) == (feature.sae, feature.revision)
        if feature.model not in (None, self.config.model) or not is_own_sae:
            raise GroundlabError(f"Feature {feature} is of another model or SAE. Get it with this lab's `feature`.")

    def _meanings(self, places: Sequence[tuple[int, int]]) -> list[dict[str, Any]]:
        texts, labeller = self._example_texts, self._labeller
        return describe_features(self._recorder, self._saes, self._inputs, self._cloze, texts, places, labeller)

    def _steer_components(self) -> None:
        plans = plan_clamps(self.config, self._inputs, self.rank(), self._saes, self._dose_unit)

        def compute() -> list[dict[str, Any]]:
            from groundlab.steering.interventions import Clamp

            return self._task.run([(Clamp(self.feature(p["layer"], p["feature"]), dose=p["dose"]), p) for p in plans])

        # Cached as a whole too, so that an unchanged rerun loads no SAE and no coder.
        key = (self._task.key, self._task.reader_key, plans, self.config.steering.random_directions)
        effects = self._task.summarise(self.folder.cache.json("steering", key, compute))
        self.folder.write_rows("answers.jsonl", effects.answers)
        self.folder.write_table("word_shares.csv", effects.word_shares)
        self.folder.write_table("steering.csv", effects.table)

    def _check_inputs(self) -> dict[str, Any]:
        """Read all that is quick to read, and return what the manifest says of it."""
        facts = self._inputs.manifest | {"steering": None}
        if not self._why_no_steering:
            facts["steering"] = self._task.describe(components_in(self.config, self._inputs))
        facts["meaning"] = {"hash": digest(self._example_texts), "labeller": self._labeller and self._labeller.key}
        facts["model"] = self._recorder.identity
        self.folder.claim("run")
        return facts

    def _open(self) -> None:
        """Check the inputs and the SAEs, and bring the manifest up to date."""
        config, facts = self.config, self._check_inputs()
        facts["saes"] = {str(layer): {"name": sae.name, "revision": sae.revision} for layer, sae in self._saes.items()}
        facts |= {"config": config.model_dump(), "language": config.language, "seed": config.seed}
        if config.sae.require_fit:
            refuse_misfits(sae_fit(self._recorder, self._saes, self._inputs), self._saes, config.model)
        self.folder.describe("run", facts)

    @property
    def _why_no_steering(self) -> str | None:
        return why_no_steering(self.config, self._inputs, has_own_coder=self._own_coder is not None)

    @cached_property
    def _inputs(self) -> Inputs:
        return read_inputs(self.config)

    @cached_property
    def _task(self) -> SteeringTask:
        return make_task(self._recorder, self._own_coder)

    @cached_property
    def _example_texts(self) -> list[str]:
        return example_texts(self._recorder, self._inputs)

    @cached_property
    def _labeller(self) -> Chat | None:
        settings = self.config.meaning.labeller
        return self._recorder.chat(settings) if settings else None

    @cached_property
    def _saes(self) -> dict[int, SaeFiles]:
        return obtain_saes(self._recorder, self._inputs.prompts, self._inputs.sentences)

    @cached_property
    def _cloze(self) -> dict[int, Encoding]:
        """Each noun's median activations."""
        if self._inputs.corpus is None:
            return {}
        noun_of = pd.factorize(self._inputs.corpus["noun"])[0]
        medians = partial(noun_medians, noun_of=noun_of)
        return self._recorder.encode(
            self._inputs.cloze_turns, self._saes, "the cloze sentences", medians, noun_of.tolist()
        )

    def _on_words(self) -> dict[int, Encoding]:
        return self._recorder.encode(self._inputs.word_turns, self._saes, "the rated words")

    def _activations(self) -> Activations:
        return Activations(self._inputs.words, {layer: words.matrix for layer, words in self._on_words().items()})

    def _dose_unit(self, layer: int, index: int) -> float | None:
        """The highest median of any noun of the corpus or, with no corpus, the highest activation on a rated word."""
        highest = float((self._cloze or self._on_words())[layer].matrix[:, [index]].max())
        return highest if highest > 0 else None
