"""The behavioural tasks of a run, and the grounding profile that joins them to its probes and features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from groundlab import behavior
from groundlab.behavior.experiments import is_taken
from groundlab.behavior.profile import Measure, grounding_profile
from groundlab.behavior.task import Study, load_task, open_study
from groundlab.config import Config
from groundlab.errors import GroundlabError
from groundlab.features.baselines import held_out_by_word
from groundlab.features.ranking import shared_ratings
from groundlab.lab.ranking import stored_residuals
from groundlab.lab.recorder import Recorder
from groundlab.models.chat import LocalChat
from groundlab.store.activations import load_activations
from groundlab.store.keys import digest
from groundlab.store.run import Run
from groundlab.tasks.coder import CATEGORIES, Coder

_NO_EXPERIENCE = "verbal"  # what is left when a property is grounded in nothing


def why_no_profile(config: Config) -> str | None:
    """A study in another language or with other categories may inherit the paper's tasks from a preset."""
    tasks = set(config.behavior.tasks)
    if config.language != "en" and tasks & {"harpaintner", "kelly", "rating"}:
        return (
            f"the paper's tasks are in English, and `language` is {config.language!r}; `behavior.tasks` takes your own"
        )
    if "harpaintner" in tasks and set(config.coder.categories or CATEGORIES) != set(CATEGORIES):
        return "`coder.categories` are not those of Harpaintner's task; `behavior.tasks` takes your own"
    return None


def open_studies(config: Config) -> dict[str, Study]:
    """Harpaintner's task takes the run's own steering prompt, which is the one known to suit its model."""
    studies, steering = {}, config.steering
    sources = [] if why_no_profile(config) else config.behavior.tasks
    for source in sources:
        task = load_task(source, {"runs": config.behavior.runs, "seed": config.seed})
        own: dict[str, Any] = {"expected": config.behavior.expected_ratings}
        if task.kind == "properties":
            own = {"panel_size": config.behavior.panel_size or task.panel_size}
        if source == "harpaintner":
            own |= steering.model_dump(include={"prompt", "temperature", "stop", "labels", "headings"})
            own["max_tokens"] = steering.max_new_tokens
        studies[Path(source).stem] = open_study(load_task(task, own))
    if len({study.task.kind for study in studies.values()}) < len(sources):
        raise GroundlabError("The profile takes one task of each kind. Run others with `groundlab behavior run`.")
    return studies


def describe_studies(studies: Mapping[str, Study], coder: Coder | None) -> dict[str, Any]:
    """What the manifest says of the tasks. Refuses a coder that does not fit, before any long work."""
    for name, study in studies.items():
        if coder and study.task.kind == "properties" and set(coder.categories) != set(study.task.measures):
            raise GroundlabError(f"The coder has other categories than the task {name}. Check `coder.categories`.")
    return {name: digest(s.describe(), s.prompts_hash(), coder and coder.key) for name, s in studies.items()}


def publish_profile(
    run: Run, recorder: Recorder, studies: Mapping[str, Study], coder: Coder | None, norms: pd.DataFrame
) -> None:
    config, activations = recorder.config, load_activations(run.folder / "activations.safetensors")
    ratings, candidates = shared_ratings(activations, norms), run.read_table("candidates.csv")
    residuals = stored_residuals(run, activations)
    held_out = held_out_by_word(activations, ratings, candidates, residuals, config.evidence.max_words, config.seed)
    measures = {
        bar: {name: Measure(values, norms[name]) for name, values in own.items()} for bar, own in held_out.items()
    }
    n_properties, panel_size = 0, None
    for name, study in studies.items():
        folder, task = Run(run.folder / "behavior" / name), study.task
        shared = {"top_k", "top_p"} if name == "harpaintner" else set()  # that task is asked as steering's is
        sampling = config.steering.model_dump(include=shared, exclude_none=True)
        chat = LocalChat(
            config.model, recorder.identity["dtype"], lambda: recorder.unsteered_model, folder.cache, **sampling
        )
        if is_taken(folder, chat.name, task):  # these results follow the run's settings, as its own do
            folder.describe("behavior run", {"models": {}})
        behavior.run(task, chat, folder.folder, coder=coder or "local", device=config.device)
        means = folder.read_table("word_means.csv").drop_duplicates(["word", "measure"]).set_index("word")
        quoted = task.quoted_ceiling.get("all", {})
        measures["rating" if task.kind == "rating" else "production"] = {
            str(measure): Measure(own[["mean"]], study.people[measure], quoted.get(str(measure)))
            for measure, own in means.groupby("measure")
        }
        if task.kind == "properties":
            n_properties, panel_size = task.n_properties, task.panel_size

    dimensions_of: dict[str, list[str]] = {}
    for name, component in config.steering.components.items():
        experience = name if component.target == _NO_EXPERIENCE else component.target
        dimensions_of.setdefault(experience, []).extend(component.dimensions)
    experiences = {}
    for experience, dimensions in dimensions_of.items():
        wanted = {bar: [experience] if bar == "production" else dimensions for bar in measures}
        bars = {bar: [measures[bar][name] for name in names if name in measures[bar]] for bar, names in wanted.items()}
        if any(bars.values()):
            experiences[experience] = {bar: own for bar, own in bars.items() if own}
    run.write_table("profile.csv", grounding_profile(experiences, n_properties, panel_size, config.seed))
