"""Human data: read it, and download it."""

from groundlab.norms.registry import load_norms, load_words

__all__ = ["load_norms", "load_words"]
