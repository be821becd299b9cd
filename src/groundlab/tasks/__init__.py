"""The property-generation task: its prompts, its parser and its coder."""

from groundlab.tasks.parsing import parse_properties

__all__ = ["parse_properties"]
