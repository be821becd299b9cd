"""The main job: cloze sentences, candidates, the ranking and its evidence, steering and the report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from groundlab.config import Config, load_config, with_overrides
from groundlab.config.settings import dimension_name, validated
from groundlab.errors import GroundlabError, some_of
from groundlab.features.candidates import filter_candidates, firing_under_every_prompt
from groundlab.features.meaning import shown_example
from groundlab.lab.answers import why_no_coder
from groundlab.lab.components import best_of
from groundlab.lab.health import firing_summary, sae_fit
from groundlab.lab.inputs import read_inputs
from groundlab.lab.profile import publish_profile, why_no_profile
from groundlab.lab.ranking import index_residuals, publish_evidence, publish_ranking, stored_residuals
from groundlab.lab.stages import Stages
from groundlab.lab.trial import stream_answers
from groundlab.results.notes import keep_description
from groundlab.store.run import Run
from groundlab.tasks.coder import Coder

if TYPE_CHECKING:
    from groundlab.models.model import Model
    from groundlab.sae.sae import Feature
    from groundlab.steering.directions import Direction
    from groundlab.steering.interventions import Steerable

_MAX_FEATURES_DESCRIBED = 30


class Lab(Stages):
    """A config and its run folder. Each method computes what it needs, once, and keeps it in the folder."""

    @classmethod
    def from_config(cls, source: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> "Lab":
        """From a preset or a TOML file. `overrides` maps dotted keys to values, as `--set` does."""
        return cls(load_config(source, overrides), out)

    @classmethod
    def from_run(cls, folder: str | Path, *, coder: Coder | None = None) -> "Lab":
        """With a run's own settings. If its inputs have changed since, it is refused, and its results stay."""
        manifest = Run(folder).manifest
        if "config" not in manifest or manifest["command"] != "run":
            raise GroundlabError(f"{folder} holds no results of `groundlab run`. Give the folder of one.")
        settings = manifest["config"] | {"dtype": manifest["model"]["dtype"]}
        lab = cls(validated(Config, settings, f"the manifest of {folder}"), folder, coder=coder)
        lab._keeps_results = True
        return lab

    @property
    def model(self) -> "Model":
        return self._recorder.model

    def run(self) -> Path:
        """Do the whole job, and return the report's path."""
        from groundlab.report import write_report

        self._keeps_results = False
        self._check_inputs()
        if not self._why_no_steering and not self.folder.has("steering.csv"):
            self._task.check_readers()
        winners = self.evidence().dropna(subset="r").nlargest(_MAX_FEATURES_DESCRIBED, "r")
        described = self._meanings([(int(layer), int(index)) for layer, index in winners[["layer", "feature"]].values])
        self.folder.write_text("features.json", json.dumps(described))
        if not self._why_no_steering and not self.folder.has("steering.csv"):
            from groundlab.lab.steering import steer_components

            k = max(self.config.steering.necessity, default=1)
            best = {name: self._top(dimensions, k) for name, dimensions in self._components.items()}
            steer_components(self._planner({}), best, self.folder)
        if self._studies:
            self.profile()
        self.folder.note(steering_unavailable=self._why_no_steering, profile_unavailable=why_no_profile(self.config))
        return write_report(self.folder)

    def health(self) -> pd.DataFrame:
        """How well each SAE fits the model on this lab's prompts. A poor fit is shown here, not refused."""
        self._check_inputs()  # not `_open`: a look at the SAEs leaves earlier results in place
        return sae_fit(self._recorder, self._saes, self._inputs).merge(firing_summary(self._on_words, self._cloze))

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
            self._keeps_results = False
            vars(self).pop("_on_words", None)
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
        index_residuals(self.folder, self._recorder, inputs)
        residuals = stored_residuals(self.folder, activations)
        settings = self.config.evidence
        publish_evidence(self.folder, activations, ranking, inputs.norms, inputs.controls, residuals, settings)
        return self.folder.read_table("evidence.csv")

    def baselines(self) -> pd.DataFrame:
        """The held-out r of simpler and of larger methods, by dimension and layer. No layer means all of them."""
        self.evidence()
        return self.folder.read_table("baselines.csv")

    def profile(self) -> pd.DataFrame:
        """The grounding profile, for which the config's behavioural tasks are run."""
        if not self._studies:
            reason = why_no_profile(self.config) or "set `behavior.tasks` to harpaintner,rating"
            raise GroundlabError(f"The profile is unavailable: {reason}.")
        self.evidence()
        if not self.folder.has("profile.csv"):
            publish_profile(self.folder, self._recorder, self._studies, self._task_coder, self._inputs.norms)
        return self.folder.read_table("profile.csv")

    def feature(self, layer: int, index: int) -> "Feature":
        """Any feature of this lab's SAEs, with its dose unit."""
        return self._catalogue().features([(layer, index)])[0]

    def top_feature(self, name: str) -> "Feature":
        """The best feature for a dimension, or else for a component: the best on any of its dimensions."""
        return self.top_features(name, 1)[0]

    def top_features(self, name: str, k: int) -> list["Feature"]:
        """The k best, in order, less any but the first that does not rise with the ratings."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise GroundlabError(f"There are no top {k} features. Ask for 1 or more.")
        return self._top(self._dimensions_of(name), k)

    def direction(self, name: str, layer: int, method: str = "difference_in_means") -> "Direction":
        """A dimension's direction at any layer, found with no SAE. `method` may also be "probe"."""
        dimension = best_of(self.rank(), self._dimensions_of(name), 1)["dimension"].iloc[0]
        return self._catalogue().direction(dimension, layer, method)

    def describe(self, feature: "Feature") -> dict[str, Any]:
        """What a feature means, as plain data in the form of features.json."""
        self._catalogue().check_is_ours(feature)
        (about,) = self._meanings([(feature.layer, feature.index)])
        keep_description(self.folder, about)
        return about

    def read_text(self, feature: "Feature", text: str) -> dict[str, Any]:
        """A text's tokens, and the feature's activation on each. The first token reads as 0."""
        model = self._recorder.unsteered_model
        (tokens,) = model.tokenize([text])
        return shown_example(model, tokens, model.scan([tokens], [(feature.layer, feature.read)])[0][:, 0])

    def answers(self, intervention: Any, word: str | None = None, **options: Any) -> list[dict[str, Any]]:
        """The unsteered and the steered answer, with one seed. The options are those of `stream_answers`."""
        return list(self.stream_answers(intervention, word, **options))[-1]

    def stream_answers(
        self, intervention: Any, word: str | None = None, *, text: str | None = None, seed: int = 1, **settings: Any
    ) -> Iterator[list[dict[str, Any]]]:
        """Both answers as they grow, to the task's prompt for a cue `word`, or to your own `text`.

        For a word, the last pair also has properties and codes. `settings` are keys of `steering`.
        """
        config = with_overrides(self.config, {f"steering.{key}": value for key, value in settings.items()})
        coder = self._coder if self._own_coder or not why_no_coder(config) else None
        return stream_answers(self._recorder, config.steering, coder, intervention, word, text, seed)

    def ablation(
        self,
        interventions: Any,
        *,
        target: str | None = None,
        controls: bool = True,
        out: str | Path | None = None,
        **settings: Any,
    ) -> pd.DataFrame:
        """Each condition's effect and cost, against the unsteered model and the controls.

        A condition is an intervention or a list of them; give a list of conditions, or a dict of them by name.
        `settings` are keys of `steering`, for this call alone. `out` is a folder for the tables and a report.
        """
        from groundlab.lab.steering import run_experiment

        return run_experiment(self._planner(settings), interventions, target, controls, out, self.folder)

    def necessity(
        self, name: str, k: int | Sequence[int] = (1, 5, 20), *, to: str = "zero", on: str = "both", **options: Any
    ) -> pd.DataFrame:
        """Ablate the top k features of a dimension or component together. `options` are those of `ablation`."""
        from groundlab.lab.steering import top_ablations

        sizes = with_overrides(self.config, {"steering.necessity": np.atleast_1d(k).tolist()}).steering.necessity
        return self.ablation(
            top_ablations(name, self.top_features(name, max(sizes, default=0)), sizes, to, on), **options
        )

    def dose_response(
        self, feature: "Steerable", kind: Any = None, on: str = "both", *, target: str | None = None, **settings: Any
    ) -> pd.DataFrame:
        """Effect and cost at each dose, on the tuning words. `kind` is Clamp for a feature and Add for a direction."""
        from groundlab.lab.steering import dose_curves

        return dose_curves(self._planner(settings), {str(feature): feature}, {str(feature): target}, kind, on)

    def auto_dose(self, feature: "Steerable", kind: Any = None, on: str = "both", **settings: Any) -> float:
        """The strongest dose of `dose_response` that keeps the answers intact."""
        from groundlab.lab.steering import chosen_dose

        return chosen_dose(self.dose_response(feature, kind, on, **settings))

    def _top(self, dimensions: Sequence[str], k: int) -> list["Feature"]:
        rows = best_of(self.rank(), dimensions, k)
        rows = rows.head(max(1, (rows["r"] > 0).sum()))
        features = self._catalogue().features([(int(a), int(b)) for a, b in rows[["layer", "feature"]].values])
        return [replace(feature, dimension=name) for feature, name in zip(features, rows["dimension"], strict=True)]

    def _dimensions_of(self, name: str) -> list[str]:
        known, components = self.rank()["dimension"].unique().tolist(), self._components
        if dimension_name(name) not in known and name not in components:
            choices = some_of([*known, *components], 30)
            raise GroundlabError(f"{name!r} is no dimension or component. Use one of {choices}.")
        return [dimension_name(name)] if dimension_name(name) in known else components[name]
