"""What a lab computes on first use, and how its manifest is kept in step with that."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from groundlab.behavior.task import Study
from groundlab.config import Config, with_overrides
from groundlab.errors import GroundlabError
from groundlab.features.candidates import noun_medians
from groundlab.lab.answers import PropertyTask, make_coder, make_task
from groundlab.lab.catalogue import Catalogue
from groundlab.lab.components import components_in, why_no_steering
from groundlab.lab.health import refuse_misfits, sae_fit
from groundlab.lab.inputs import Inputs, read_inputs
from groundlab.lab.meaning import describe_features, example_texts
from groundlab.lab.profile import describe_studies, open_studies
from groundlab.lab.recorder import Encoding, Recorder
from groundlab.lab.saes import obtain_saes
from groundlab.models.chat import Chat
from groundlab.sae.files import SaeFiles
from groundlab.store.activations import Activations
from groundlab.store.keys import digest
from groundlab.store.run import Run
from groundlab.tasks.coder import Coder

if TYPE_CHECKING:
    from groundlab.lab.conditions import Planner

_SOURCES = ("model", "saes", "norms", "corpus", "prompts_hash")


class Stages:
    """The inner half of `Lab`."""

    def __init__(self, config: Config, out: str | Path, *, coder: Coder | None = None) -> None:
        self.config, self.folder = config, Run(out)
        self.folder.check_command("run")
        self._own_coder = coder
        self._recorder = Recorder(config, self.folder.cache)
        self._ranking: pd.DataFrame | None = None
        self._keeps_results = False

    def _catalogue(self) -> Catalogue:
        self._open()
        return Catalogue(self._recorder, self._inputs, self._saes, self._on_words, self._cloze)

    def _planner(self, settings: Mapping[str, Any]) -> "Planner":
        from groundlab.lab.conditions import Planner

        if unused := sorted(settings.keys() & {"enabled", "dose", "doses", "necessity"}):
            raise GroundlabError(f"`steering.{unused[0]}` shapes only `groundlab run`. Put that in the interventions.")
        config = with_overrides(self.config, {f"steering.{key}": value for key, value in settings.items()})
        task = make_task(self._recorder, config.steering, self._coder)
        task.describe()
        return Planner(task, self._catalogue())

    def _meanings(self, places: Sequence[tuple[int, int]]) -> list[dict[str, Any]]:
        texts, labeller = self._example_texts, self._labeller
        return describe_features(self._recorder, self._saes, self._inputs, self._cloze, texts, places, labeller)

    def _check_inputs(self) -> dict[str, Any]:
        """Read all that is quick to read, and return what the manifest says of it."""
        facts = self._inputs.manifest | {"steering": None}
        if not self._why_no_steering:
            task, settings = self._task, self.config.steering
            for name in self._components:
                task.check_target(settings.components[name].target, f"The component {name!r} aims at")
            tuning_words = task.on_tuning_words(self._inputs.words).words if settings.dose_ladder else []
            facts["steering"] = task.describe() | {"tuning_words": digest(tuning_words)}
        facts["behavior"] = describe_studies(self._studies, self._task_coder)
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
        if self._keeps_results:
            self.folder.check_unchanged({name: facts[name] for name in _SOURCES})
        else:
            self.folder.describe("run", facts)

    @property
    def _components(self) -> dict[str, list[str]]:
        return components_in(self.config, self._inputs)

    @property
    def _why_no_steering(self) -> str | None:
        return why_no_steering(self.config, self._inputs, has_own_coder=self._own_coder is not None)

    @cached_property
    def _inputs(self) -> Inputs:
        return read_inputs(self.config)

    @cached_property
    def _coder(self) -> Coder:
        return self._own_coder or make_coder(self._recorder)

    @cached_property
    def _studies(self) -> dict[str, Study]:
        return open_studies(self.config)

    @property
    def _task_coder(self) -> Coder | None:
        return self._coder if any(study.task.kind == "properties" for study in self._studies.values()) else None

    @cached_property
    def _task(self) -> PropertyTask:
        return make_task(self._recorder, self.config.steering, self._coder)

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

    @cached_property
    def _on_words(self) -> dict[int, Encoding]:
        return self._recorder.encode(self._inputs.word_turns, self._saes, "the rated words")

    def _activations(self) -> Activations:
        return Activations(self._inputs.words, {layer: words.matrix for layer, words in self._on_words.items()})
