"""The explorer: finished runs in a browser. It shows what `Results` and `Lab` compute, and computes nothing itself."""

from groundlab.explorer.server import launch

__all__ = ["launch"]
