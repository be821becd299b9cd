"""Edits of the residual stream."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from groundlab.errors import GroundlabError
from groundlab.sae.sae import Feature, copies_on_devices


class Clamp:
    """Hold a feature at a value, keeping all that the SAE cannot reconstruct. Dose 0 ablates the feature."""

    def __init__(self, feature: Feature, *, dose: float | None = None, value: float | None = None) -> None:
        if (dose is None) == (value is None):
            raise GroundlabError("Give Clamp either `dose=` or `value=`.")
        if not feature.can_be_clamped:
            raise GroundlabError(f"SAE {feature.sae} normalises each input, so it cannot be clamped. Use another.")
        if dose and not feature.dose_unit:
            raise GroundlabError(f"Feature {feature} has no dose unit, as it was never seen to fire. Give `value=`.")
        self.feature, self.layer, self.dose = feature, feature.layer, dose
        self.value = float((dose or 0) * (feature.dose_unit or 0) if value is None else value)
        if not math.isfinite(self.value):
            raise GroundlabError(f"Feature {feature} cannot be clamped to {self.value}. Give a finite dose or value.")
        self.key: tuple = ("clamp", feature.sae, feature.revision, feature.layer, feature.index, self.value)
        self._direction = copies_on_devices(feature.direction)

    def __repr__(self) -> str:
        return f"clamp {self.feature} " + (f"at {self.value:g}" if self.dose is None else f"at dose {self.dose:g}")

    def gap(self, resid: Float[Tensor, "*token d_model"]) -> Float[Tensor, "*token 1"]:
        return (self.value - self.feature.read(resid))[..., None]

    def edit(self, resid: Float[Tensor, "*token d_model"]) -> Float[Tensor, "*token d_model"]:
        return (resid + self.gap(resid) * self._direction(resid.device)[0]).to(resid.dtype)


class RandomPush:
    """A clamp's control: each token is pushed as far as the clamp would push it, along a fixed random direction."""

    def __init__(self, clamp: Clamp, seed: int) -> None:
        self.clamp, self.layer, self.seed = clamp, clamp.layer, seed
        self.key: tuple = ("random", seed, clamp.key)
        own = clamp.feature.direction
        normal = np.random.default_rng([seed, clamp.layer, clamp.feature.index]).standard_normal(len(own))
        self._direction = copies_on_devices(torch.from_numpy(normal / np.linalg.norm(normal)).to(own) * own.norm())

    def __repr__(self) -> str:
        return f"random direction {self.seed} for {self.clamp!r}"

    def edit(self, resid: Float[Tensor, "*token d_model"]) -> Float[Tensor, "*token d_model"]:
        return (resid + self.clamp.gap(resid) * self._direction(resid.device)[0]).to(resid.dtype)


def measure_push(clamp: Clamp, resid: Float[Tensor, "prompt d_model"]) -> dict[str, float]:
    """The feature's own mean activation on these residuals, and the clamp's mean push as a share of their norm."""
    push = clamp.gap(resid).abs()[:, 0] * clamp.feature.direction.norm().item()
    return {
        "natural_activation": clamp.feature.read(resid).mean().item(),
        "push_share": (push / resid.norm(dim=-1)).mean().item(),
    }
