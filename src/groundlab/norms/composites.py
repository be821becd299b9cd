"""One number from a word's sensorimotor profile, after Lynott et al. (2020) and Chen et al. (2026)."""

import numpy as np
import pandas as pd

from groundlab.norms.columns import SENSES

COMPOSITES = ("pse", "pse_perceptual", "max", "minkowski10", "minkowski3", "euclidean", "sum", "pc1")


def exclusivity(profile: pd.DataFrame) -> pd.Series:
    """The range over the sum: 1 for a word of one modality. It is undefined where all are 0, or one is missing."""
    return (profile.max(axis=1) - profile.min(axis=1)) / profile.sum(axis=1, skipna=False)


def composites(profile: pd.DataFrame) -> pd.DataFrame:
    """Of the words that have every rating. The first component is fitted on them."""
    whole = profile.dropna()
    if whole.empty:
        return pd.DataFrame()
    columns = {"pse": _pse(whole), "max": whole.max(axis=1), "sum": whole.sum(axis=1)}
    for name, power in (("minkowski10", 10), ("minkowski3", 3), ("euclidean", 2)):
        columns[name] = (whole.abs() ** power).sum(axis=1) ** (1 / power)
    if set(SENSES) <= set(whole):
        columns["pse_perceptual"] = _pse(whole[list(SENSES)])
    standardised = ((whole - whole.mean()) / whole.std()).fillna(0)
    score = standardised @ np.linalg.eigh(standardised.T @ standardised)[1][:, -1]
    columns["pc1"] = score if score @ columns["sum"] >= 0 else -score
    return pd.DataFrame({name: columns[name] for name in COMPOSITES if name in columns}).reindex(profile.index)


def _pse(profile: pd.DataFrame) -> pd.Series:
    """Perceptual strength of embodiment (Huang et al., 2025)."""
    return profile.max(axis=1) * (2 - exclusivity(profile).fillna(0))
