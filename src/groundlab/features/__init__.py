"""The cloze corpus, the candidate filter and the ranking against norms."""
