"""Load an SAE's weights."""

import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from groundlab.errors import GroundlabError, in_one_line, some_of
from groundlab.models.hardware import choose_device
from groundlab.sae.files import GEMMA_SCOPE_WEIGHTS, SaeFiles, find_sae
from groundlab.sae.sae import Sae, jump_relu


def load_sae(source: str | Path, sae_id: str | None = None, *, layer: int | None = None, device: str = "auto") -> Sae:
    """Load a folder, or a release and an id. `layer` is checked against the files, and needed if they name none."""
    return read_sae(find_sae(source, sae_id), layer, device)


def read_sae(files: SaeFiles, layer: int | None, device: str) -> Sae:
    layer, target = files.check_layer(layer), str(choose_device(device))
    if files.weights.name == GEMMA_SCOPE_WEIGHTS:
        return Sae(files, layer, _GemmaScope(files, target), separable=True)

    from sae_lens import SAE

    try:
        # SAELens warns that some SAEs need a centred residual stream. `centres` below sees to that.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
            module = SAE.load_from_disk(str(files.weights.parent), device=target, dtype="float32").requires_grad_(False)
    except (KeyError, RuntimeError) as error:
        reason = in_one_line(error)
        raise GroundlabError(
            f"SAELens cannot load {files.name} ({reason}). Save it with save_inference_model."
        ) from None
    config = module.cfg
    if config.architecture() == "temporal" or "transcoder" in config.architecture():
        raise GroundlabError(
            f"{files.name} is a {config.architecture()}. Use an SAE that rebuilds one token's residual."
        )
    is_plain = config.normalize_activations == config.reshape_activations == "none"
    return Sae(
        files,
        layer,
        module,
        separable=is_plain and config.architecture() in ("standard", "jumprelu"),
        subtracts_bias=config.apply_b_dec_to_input,
        centres=bool((config.metadata.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights")),
        rescales=not is_plain,
    )


class _GemmaScope(nn.Module):
    """A Gemma Scope 2 SAE, under the names that SAELens uses."""

    W_enc: Tensor
    W_dec: Tensor
    b_enc: Tensor
    b_dec: Tensor
    threshold: Tensor

    def __init__(self, files: SaeFiles, device: str) -> None:
        super().__init__()
        tensors, needed = load_file(files.weights, device=device), {"w_enc", "w_dec", "b_enc", "b_dec", "threshold"}
        if odd := sorted(needed ^ set(tensors)):
            raise GroundlabError(f"{files.weights} lacks or adds {some_of(odd)}. Use a Gemma Scope 2 residual SAE.")
        for name, tensor in tensors.items():
            self.register_buffer(name.replace("w_", "W_"), tensor.to(torch.float32))

    def encode(self, resid: Tensor) -> Tensor:
        return jump_relu(resid @ self.W_enc + self.b_enc, self.threshold)

    def decode(self, activations: Tensor) -> Tensor:
        return activations @ self.W_dec + self.b_dec
