"""Write a cloze corpus to a file, and take up an unfinished one."""

import json
from collections import Counter
from pathlib import Path

from groundlab.config.settings import ChatConfig
from groundlab.errors import GroundlabError, some_of
from groundlab.features.authoring import WRITING_PROMPT, write_sentences
from groundlab.features.corpus import load_corpus
from groundlab.models.chat import open_chat
from groundlab.norms.lists import read_text_columns
from groundlab.paths import read_text
from groundlab.progress import progress_bar
from groundlab.store.files import write_text


def write_corpus(
    nouns_file: Path, out: Path, writer: ChatConfig, n: int, language: str, prompt_file: Path | None, attempts: int
) -> dict[str, int]:
    """Add sentences to `out` until each noun has `n`. Returns how many each has."""
    nouns = read_text_columns(nouns_file, required=("noun", "category"), optional=("theme",))
    if repeated := [noun for noun, count in Counter(row["noun"] for row in nouns).items() if count > 1]:
        raise GroundlabError(f"{nouns_file} lists {some_of(repeated)} more than once. Keep one row for each noun.")
    prompt = read_text(prompt_file, max_mb=1) if prompt_file else WRITING_PROMPT
    if "{noun}" not in prompt:
        raise GroundlabError(f"{prompt_file} has no {{noun}}. Put it where the noun goes.")
    text = read_text(out).strip() if out.exists() else ""
    corpus = load_corpus(out).to_dict("records") if text else []
    written = [{str(key): value for key, value in row.items()} for row in corpus]
    counts = Counter(row["noun"] for row in written)
    with progress_bar("Writing sentences", sum(max(0, n - counts[row["noun"]]) for row in nouns)) as advance:
        for rows in write_sentences(open_chat(writer), nouns, written, n, prompt, language, attempts):
            if rows:
                text = "\n".join([text, *(json.dumps(row, ensure_ascii=False) for row in rows)]).strip()
                write_text(out, text + "\n")
            counts.update(row["noun"] for row in rows)
            advance(len(rows))
    return {row["noun"]: counts[row["noun"]] for row in nouns}
