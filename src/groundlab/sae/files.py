"""Find an SAE's files, and check that it fits a model's layer, without loading either."""

import re
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from groundlab.errors import GroundlabError, in_one_line
from groundlab.models.checkpoint import hub_file, read_json
from groundlab.paths import cache_folder
from groundlab.store.files import atomically
from groundlab.store.keys import digest, files_revision

GEMMA_SCOPE_WEIGHTS, SAELENS_WEIGHTS = "params.safetensors", "sae_weights.safetensors"
_GEMMA_SCOPE_RELEASE = re.compile(r"(gemma-scope-2-\w+-(?:it|pt))-res(-all)?")
_BLOCK_OUTPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_post|out)|(?:\w+\.)*(?:layers|h)\.(\d+)(?:\.output)?")
_BLOCK_INPUT = re.compile(r"blocks\.(\d+)\.hook_(?:resid_pre|in)")


@dataclass(frozen=True)
class SaeFiles:
    name: str
    weights: Path
    revision: str
    d_model: int
    site: str | None  # what it was trained on, in its maker's words, if its files say

    @property
    def layer(self) -> int | None:
        """The block whose output it reads, or None if it reads something else or does not say."""
        if match := _BLOCK_OUTPUT.fullmatch(self.site or ""):
            return int(match[1] or match[2])
        match = _BLOCK_INPUT.fullmatch(self.site or "")
        return int(match[1]) - 1 if match and int(match[1]) else None

    def check_layer(self, layer: int | None) -> int:
        """The layer at which to use it. A wrong one would fit in shape and give nonsense."""
        if self.site is not None and self.layer is None:
            raise GroundlabError(
                f"SAE {self.name} reads {self.site}, but groundlab records the residual stream at a block's output. "
                "Choose a residual (resid_post) SAE."
            )
        if self.layer is not None and layer not in (None, self.layer):
            raise GroundlabError(
                f"SAE {self.name} reads the output of layer {self.layer} ({self.site}), but is set for layer {layer}. "
                "Change `layers` or the SAE; `{layer}` in its id or path stands for each layer."
            )
        chosen = self.layer if layer is None else layer
        if chosen is None:
            raise GroundlabError(f"SAE {self.name} does not say which layer it reads. Pass `layer=`.")
        return chosen

    def check_width(self, d_model: int, model_name: str) -> None:
        if self.d_model != d_model:
            raise GroundlabError(
                f"SAE {self.name} reads residuals of width {self.d_model}, but {model_name} has width {d_model}. "
                "Choose an SAE trained on that model, or make one with `groundlab sae train`."
            )


def find_sae(source: str | Path, sae_id: str | None = None) -> SaeFiles:
    """An SAE in a folder, or one of a Gemma Scope 2 or SAELens release."""
    if sae_id is None:
        return _inspect(Path(source), str(source))
    release, name = str(source), f"{source}/{sae_id}"
    if match := _GEMMA_SCOPE_RELEASE.fullmatch(release):
        # Fetched directly: SAELens asks the network for these even when they are cached.
        folder = f"resid_post{'_all' if match[2] else ''}/{sae_id}"
        weights = hub_file(f"google/{match[1]}", f"{folder}/{GEMMA_SCOPE_WEIGHTS}")
        return _inspect(weights.parent, name, revision=weights.parents[2].name)
    converted = cache_folder() / "saes" / digest(release, sae_id)
    if not converted.exists():
        _convert_release(release, sae_id, converted)
    return _inspect(converted, name)


def _convert_release(release: str, sae_id: str, folder: Path) -> None:
    """Keep a release's SAE in SAELens's own format, so that later runs need no network."""
    from sae_lens import SAE

    try:
        sae = SAE.from_pretrained(release, sae_id, device="cpu")
    except (ValueError, OSError) as error:
        reason = in_one_line(error, 300)
        raise GroundlabError(
            f"SAELens could not fetch {sae_id} of {release} ({reason}). Check both names, or set `sae.path`."
        ) from None
    with atomically(folder) as partial:
        sae.save_model(partial)


def _inspect(folder: Path, name: str, revision: str | None = None) -> SaeFiles:
    if (folder / "cfg.json").exists() or (folder / SAELENS_WEIGHTS).exists():
        weights, config = folder / SAELENS_WEIGHTS, read_json(folder / "cfg.json")
        site = (config.get("metadata") or {}).get("hook_name") or config.get("hook_name") or config.get("hook_point")
    else:
        weights, site = folder / GEMMA_SCOPE_WEIGHTS, _gemma_scope_site(folder)
    if not weights.is_file():
        raise GroundlabError(
            f"There is no {weights}. An SAE's folder holds {GEMMA_SCOPE_WEIGHTS} (Gemma Scope 2), "
            f"or cfg.json and {SAELENS_WEIGHTS} (SAELens)."
        )
    try:
        with safe_open(weights, framework="np") as file:
            d_model = file.get_slice("w_dec" if weights.name == GEMMA_SCOPE_WEIGHTS else "W_dec").get_shape()[-1]
    except SafetensorError as error:
        raise GroundlabError(f"{weights} is damaged ({error}). Download or copy it again.") from None
    return SaeFiles(name, weights, revision or files_revision(folder, ["*.safetensors", "*.json"]), d_model, site)


def _gemma_scope_site(folder: Path) -> str | None:
    """From its config if it has one, or else from the names of its folders."""
    if (folder / "config.json").exists() and (site := read_json(folder / "config.json").get("hf_hook_point_in")):
        return site
    folder = folder.absolute()
    if re.fullmatch(r"(mlp_out|attn_out|transcoder)(_all)?", folder.parent.name):
        return f"{folder.parent.name}/{folder.name}"
    match = re.match(r"layer_(\d+)", folder.name)
    return f"model.layers.{match[1]}.output" if match else None
