"""Code properties with a chat model, into any categories and in any language."""

import re
from collections.abc import Mapping, Sequence

from groundlab.models.chat import Chat
from groundlab.store.keys import digest

_QUESTION = """Someone was given the word "{word}" and named this property of it: "{text}"

Which one category does the property belong to?
{categories}

Answer with the name of the category and nothing else."""


class ChatCoder:
    def __init__(self, chat: Chat, descriptions: Mapping[str, str]) -> None:
        self._chat, self.categories = chat, tuple(descriptions)
        self._listing = "\n".join(f"- {name}: {description}" for name, description in descriptions.items())
        self.key = f"{chat.key}, not validated (prompt {digest(_QUESTION, self._listing)[:8]})"

    def check(self) -> None:
        self.code([("sun", "warm")])

    def code(self, pairs: Sequence[tuple[str, str]]) -> list[str | None]:
        questions = [_QUESTION.format(word=word, text=text, categories=self._listing) for word, text in pairs]
        return [one_choice(answer, self.categories) for answer in self._chat.ask(questions, max_tokens=24)]


def one_choice(answer: str | None, choices: Sequence[str]) -> str | None:
    """The choice that an answer names, or None if it names none or several."""
    longest_first = sorted(choices, key=len, reverse=True)
    found = re.findall(
        rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])", answer or "", re.IGNORECASE
    )
    named = [choice for choice in choices if choice.lower() in map(str.lower, found)]
    return named[0] if len(named) == 1 else None
