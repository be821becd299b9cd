"""The order of the stages."""

from groundlab.lab.lab import Lab
from groundlab.lab.ranking import rank_stored

__all__ = ["Lab", "rank_stored"]
