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
    from groundlab.sae.loading import load_sae
    from groundlab.sae.sae import Feature, Sae
    from groundlab.steering.interventions import Clamp, RandomPush

__all__ = [
    "Clamp",
    "Config",
    "Feature",
    "GroundlabError",
    "Lab",
    "Model",
    "RandomPush",
    "Sae",
    "load_config",
    "load_model",
    "load_norms",
    "load_sae",
]

# Each name is imported on first use, so that `import groundlab` does not wait for torch.
_HOMES = {
    "Clamp": "steering.interventions",
    "Config": "config",
    "Feature": "sae.sae",
    "GroundlabError": "errors",
    "Lab": "lab",
    "Model": "models.model",
    "RandomPush": "steering.interventions",
    "Sae": "sae.sae",
    "load_config": "config",
    "load_model": "models.loading",
    "load_norms": "norms",
    "load_sae": "sae.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'groundlab' has no attribute {name!r}")
    return getattr(import_module(f"groundlab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
