"""`groundlab probe` and `groundlab rsa`."""

from typing import Annotated

import typer

import groundlab
from groundlab.cli.options import Device, Dtype, Out, Seed, given, print_findings, text
from groundlab.cli.tables import reads_table

NORMS = "A registered name (see `groundlab norms list`), or a table of your own."
Model = Annotated[str | None, text("A causal or encoder model: a hub name or a folder.")]
Vectors = Annotated[
    str | None,
    text("word2vec or fastText text, a table with a word column, or a run's folder.", "--vectors", "--activations"),
]
Layers = Annotated[str | None, text("Such as 4,8 or 0-11.  [default: all]")]
Template = Annotated[str | None, text("The text around a word.  [default: 'The word is {word}']")]
Pooling = Annotated[str, typer.Option(help="Of a word's tokens: mean, first or last.")]
Untrained = Annotated[bool, typer.Option(help="Also run the model with random weights.")]
Permutations = Annotated[int, typer.Option(min=0, help="Shuffles for the test.")]
MaxWords = Annotated[int | None, text("Use a random sample of this many.")]
TableLanguage = Annotated[str | None, text("Of the words, as a code.  [default: that of registered norms, or en]")]


@reads_table
def probe(
    norms: Annotated[str, text(NORMS)],
    out: Out,
    model: Model = None,
    vectors: Vectors = None,
    predict: Annotated[str | None, text("A file of unrated words, whose ratings are to be predicted.")] = None,
    layers: Layers = None,
    template: Template = None,
    pooling: Pooling = "mean",
    untrained: Untrained = True,
    permutations: Permutations = 1000,
    max_words: MaxWords = None,
    language: TableLanguage = None,
    dtype: Dtype = "auto",
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Predict ratings from word vectors by cross-validated ridge regression, layer by layer."""
    groundlab.probe(**given(locals()))
    print_findings(out)


@reads_table
def rsa(
    out: Out,
    model: Model = None,
    vectors: Vectors = None,
    norms: Annotated[str | None, text(NORMS)] = None,
    triplets: Annotated[str | None, text("Odd-one-out trials: word1, word2, word3, odd, and any rater.")] = None,
    rdm: Annotated[list[str] | None, text("A matrix or a table of pairs; repeat it for each rater.")] = None,
    items: Annotated[
        str | None, text("The words that the triplets' numbers or a bare matrix's rows stand for.")
    ] = None,
    first_item: Annotated[int | None, text("0 or 1, where the numbers do not show which.")] = None,
    similarity: Annotated[
        bool | None, text("What --rdm holds, where the file does not show it.", "--similarity/--dissimilarity")
    ] = None,
    variables: Annotated[
        str | None, text("To partial out and remove, or none.  [default: concreteness,frequency,length,old20]")
    ] = None,
    variables_file: Annotated[str | None, text("A table of your own variables.")] = None,
    shuffles: Annotated[
        int | None, text("Of each variable, as its control.  [default: 20, or 5 above 1,000 words]")
    ] = None,
    standardise: Annotated[bool, typer.Option(help="Each unit, before the cosine.")] = True,
    layers: Layers = None,
    template: Template = None,
    pooling: Pooling = "mean",
    untrained: Untrained = True,
    permutations: Permutations = 1000,
    max_words: MaxWords = None,
    language: TableLanguage = None,
    dtype: Dtype = "auto",
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Compare the space of word vectors with people's, and find the variables that the likeness rests on."""
    groundlab.rsa(**given(locals()))
    print_findings(out)
