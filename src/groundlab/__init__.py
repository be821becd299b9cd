"""Find the SAE features that track human word norms, and test whether they drive what a model says."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from groundlab.config import Config, load_config
    from groundlab.errors import GroundlabError
    from groundlab.lab import Lab
    from groundlab.models.loading import load_model
    from groundlab.models.model import Model
    from groundlab.norms import load_norms
    from groundlab.results import Results
    from groundlab.sae.loading import load_sae
    from groundlab.sae.sae import Feature, Sae
    from groundlab.steering.controls import RandomPush
    from groundlab.steering.directions import Direction
    from groundlab.steering.handoff import edit_trace, lens_hooks
    from groundlab.steering.interventions import Ablate, Add, Clamp, ProjectOut, Scale, grid, together
    from groundlab.studies.norms import compare_norms, describe_norms, lexical_decision, reliability
    from groundlab.studies.probe import probe
    from groundlab.studies.rsa import rsa
    from groundlab.studies.select import select_stimuli

__all__ = [
    "Ablate",
    "Add",
    "Clamp",
    "Config",
    "Direction",
    "Feature",
    "GroundlabError",
    "Lab",
    "Model",
    "ProjectOut",
    "RandomPush",
    "Results",
    "Sae",
    "Scale",
    "compare_norms",
    "describe_norms",
    "edit_trace",
    "grid",
    "lens_hooks",
    "lexical_decision",
    "load_config",
    "load_model",
    "load_norms",
    "load_sae",
    "probe",
    "reliability",
    "rsa",
    "select_stimuli",
    "together",
]

# Each name is imported on first use, so that `import groundlab` does not wait for torch.
_HOMES = {
    "Ablate": "steering.interventions",
    "Add": "steering.interventions",
    "Clamp": "steering.interventions",
    "Config": "config",
    "Direction": "steering.directions",
    "Feature": "sae.sae",
    "GroundlabError": "errors",
    "Lab": "lab",
    "Model": "models.model",
    "ProjectOut": "steering.interventions",
    "RandomPush": "steering.controls",
    "Results": "results",
    "Sae": "sae.sae",
    "Scale": "steering.interventions",
    "edit_trace": "steering.handoff",
    "grid": "steering.interventions",
    "lens_hooks": "steering.handoff",
    "load_config": "config",
    "load_model": "models.loading",
    "load_norms": "norms",
    "load_sae": "sae.loading",
    "together": "steering.interventions",
    "compare_norms": "studies.norms",
    "describe_norms": "studies.norms",
    "lexical_decision": "studies.norms",
    "reliability": "studies.norms",
    "probe": "studies.probe",
    "rsa": "studies.rsa",
    "select_stimuli": "studies.select",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'groundlab' has no attribute {name!r}")
    return getattr(import_module(f"groundlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
