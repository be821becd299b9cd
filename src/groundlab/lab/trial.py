"""One answer with and without an intervention, as it is written."""

from collections.abc import Iterator
from typing import Any

from groundlab.config.settings import SteeringConfig
from groundlab.errors import GroundlabError
from groundlab.lab.answers import Row, parse_answer, sampling_of
from groundlab.lab.recorder import Recorder
from groundlab.tasks.coder import Coder
from groundlab.tasks.prompts import Turn, load_prompt
from groundlab.tasks.shares import code_answers


def stream_answers(
    recorder: Recorder,
    settings: SteeringConfig,
    coder: Coder | None,
    intervention: Any,
    word: str | None,
    text: str | None,
    seed: int,
) -> Iterator[list[Row]]:
    if bool(word) == bool(text):
        raise GroundlabError("Give a cue word or a text, and not both.")
    model, sampling = recorder.unsteered_model, sampling_of(settings)
    if word:
        turn = load_prompt(settings.prompt).about(word)
    else:  # the task's rule for where an answer ends is not for other text
        turn, sampling["stop"] = Turn(text, "") if model.tokenizer.chat_template else Turn(None, str(text)), None
    for samples in model.stream([(), intervention], turn.render(model), seed, **sampling):
        yield [{"answer": sample.text, "opening": turn.opening, "cut_off": not sample.complete} for sample in samples]
    if word:
        rows = [{"word": word, "opening": turn.opening} | parse_answer(settings, word, turn, *own) for own in samples]
        if coder:
            code_answers(rows, coder)
        yield rows
