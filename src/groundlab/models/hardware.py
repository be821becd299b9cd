"""Choose a device and a dtype."""

import torch

from groundlab.errors import GroundlabError


def choose_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError):
        raise GroundlabError(f"This machine has no device {device!r}. Use 'auto' or 'cpu'.") from None


def choose_dtype(dtype: str, device: str) -> str:
    """Resolve "auto": bfloat16 where the hardware has instructions for it, and float32 elsewhere."""
    if dtype in ("bfloat16", "float32"):
        return dtype
    if dtype != "auto":
        why = ", in which Gemma's residuals overflow" if dtype == "float16" else ""
        raise GroundlabError(f"groundlab does not run in {dtype}{why}. Use bfloat16 or float32.")
    if choose_device(device).type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
