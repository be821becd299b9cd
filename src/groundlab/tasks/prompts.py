"""From a prompt's settings and a cue word to the text that a model reads."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from groundlab.config import Prompt
from groundlab.errors import GroundlabError
from groundlab.norms.downloads import FILES, data_file
from groundlab.paths import read_text

if TYPE_CHECKING:
    from groundlab.models.model import Model


class Turn(NamedTuple):
    """A prompt before any chat markup, so that it can name a cached result with no tokenizer at hand."""

    user: str | None
    prefill: str

    def about(self, word: str) -> "Turn":
        # Replaced, not formatted: a prompt may hold other braces.
        return Turn(self.user and self.user.replace("{word}", word), self.prefill.replace("{word}", word))

    def render(self, model: "Model") -> str:
        return (model.chat_prompt(self.user) if self.user else "") + self.prefill


def load_prompt(prompt: Prompt) -> Turn:
    user = prompt.user
    if name := prompt.user_file:
        user = read_text(data_file(name) if name in FILES else Path(name), max_mb=1).removesuffix("\n")
    if "{word}" not in (user or "") + prompt.prefill:
        raise GroundlabError(
            f"The prompt {(user or prompt.prefill)[:50]!r} has no {{word}}. Put it where the cue goes."
        )
    return Turn(user, prompt.prefill)
