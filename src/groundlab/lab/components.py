"""Which features get steered: each component's winner, at its dose."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from groundlab.config import Config
from groundlab.features.ranking import rankable
from groundlab.lab.inputs import Inputs
from groundlab.lab.steering import why_no_coder
from groundlab.sae.files import SaeFiles


def components_in(config: Config, inputs: Inputs) -> dict[str, list[str]]:
    """The components that have a dimension in these norms, with those dimensions."""
    ranked = rankable(inputs.norms.loc[inputs.words]).columns
    present = {name: [d for d in own.dimensions if d in ranked] for name, own in config.steering.components.items()}
    return {name: dimensions for name, dimensions in present.items() if dimensions}


def why_no_steering(config: Config, inputs: Inputs, has_own_coder: bool) -> str | None:
    if not config.steering.enabled:
        return "`steering.enabled` is false"
    if not components_in(config, inputs):
        return "no dimension of these norms belongs to a component; `steering.components` maps them"
    return None if has_own_coder else why_no_coder(config)


def best_of(ranking: pd.DataFrame, dimensions: Sequence[str]) -> dict[str, Any]:
    best = ranking[ranking["dimension"].isin(dimensions)].nlargest(1, "r").iloc[0]
    return {"dimension": best["dimension"], "layer": int(best["layer"]), "feature": int(best["feature"])}


def plan_clamps(
    config: Config,
    inputs: Inputs,
    ranking: pd.DataFrame,
    saes: Mapping[int, SaeFiles],
    dose_unit: Callable[[int, int], float | None],
) -> list[dict[str, Any]]:
    """For each component, all that shapes its clamp."""
    settings, plans = config.steering, []
    for name, dimensions in components_in(config, inputs).items():
        winner = best_of(ranking, dimensions)
        sae = saes[winner["layer"]]
        dose = settings.doses.get(sae.name, {}).get(winner["feature"], settings.dose)
        clamp = {
            "sae": [sae.name, sae.revision],
            "dose": dose,
            "dose_unit": dose_unit(winner["layer"], winner["feature"]),
        }
        plans.append({"condition": name, "target": settings.components[name].target} | winner | clamp)
    return plans
