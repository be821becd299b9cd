"""`groundlab norms`."""

from pathlib import Path
from typing import Annotated

import typer

import groundlab
from groundlab.cli.geometry import NORMS, Model, Pooling, TableLanguage, Template, Vectors
from groundlab.cli.options import Device, Dtype, Language, Out, Seed, given, group, print_findings, print_table, text
from groundlab.cli.tables import reads_table
from groundlab.errors import GroundlabError

app = group("Read, describe and validate human word norms.")

Norms = Annotated[str, typer.Argument(help=NORMS)]
ControlsFile = Annotated[str | None, text("A table of further controls.")]


@app.command("list")
def list_norms() -> None:
    """The registered norms, with their scales, credits and licences."""
    from groundlab.norms.registered import NORMS

    for name, entry in NORMS.items():
        typer.echo(f"{name}: {entry.about}\n    Scale: {entry.scale}. Licence: {entry.licence}.\n    {entry.citation}")


@app.command()
@reads_table
def export(norms: Norms, out: Annotated[Path, text("A CSV file.")], language: Language = "en") -> None:
    """Write a table as groundlab reads it: a word column, and one for each dimension."""
    from groundlab.config.reading import split_source
    from groundlab.store.files import write_text
    from groundlab.store.run import table_to_csv

    if (
        out.resolve() == Path(split_source(norms)[0]).resolve()
        or out.is_dir()
        or out.suffix.lower() in (".xlsx", ".xls")
    ):
        raise GroundlabError(f"{out} is the table itself, a folder or a workbook. Give the name of a new CSV file.")
    ratings = groundlab.load_norms(norms, language)
    write_text(out, table_to_csv(ratings.reset_index(allow_duplicates=True), digits=15))
    typer.echo(f"{out} has {len(ratings):,} words and these dimensions: {', '.join(ratings.columns)}.")


@app.command()
@reads_table
def describe(
    norms: Norms,
    out: Out,
    words: Annotated[str | None, text("For the radar plots, with commas.")] = None,
    pos_column: Annotated[str | None, text("The part of speech, if it is not called pos.")] = None,
    raters: Annotated[int | None, text("For each word, if the table has SDs and no counts.")] = None,
    language: TableLanguage = None,
) -> None:
    """Means, uniqueness, dominance, exclusivity, correlations and radar plots."""
    print_table(groundlab.describe_norms(**given(locals())).dropna(axis=1, how="all"))
    print_findings(out)


@app.command()
@reads_table
def reliability(
    responses: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Raw ratings: a row for each word and rater, each rater, or each word."),
    ],
    out: Out,
    checks: Annotated[
        list[str] | None, text("Such as 'chili: gustatory > auditory' or 'Progress = 100'; repeat it.", "--check")
    ] = None,
    max_failed: Annotated[int, typer.Option(min=0, help="Checks that a rater may fail.")] = 0,
    items: Annotated[str | None, text("A table of the word that each column asks about.")] = None,
    scale: Annotated[str | None, text("Such as 1-7. Any other value is missing.")] = None,
    rater_column: Annotated[str | None, text("If it is not called rater or participant.")] = None,
    survey_column: Annotated[str | None, text("If it is not called survey or list.")] = None,
    language: TableLanguage = None,
) -> None:
    """Screen raters, and give Cronbach's alpha and the ICCs of each survey."""
    print_table(groundlab.reliability(**given(locals())))
    print_findings(out)


@app.command()
@reads_table
def compare(
    norms: Norms,
    other: Annotated[str, typer.Argument(help="The set to compare it with.")],
    out: Out,
    pairs: Annotated[str | None, text("Such as valence=val,size=big.  [default: those named alike]")] = None,
    language: TableLanguage = None,
    seed: Seed = 0,
) -> None:
    """Validity: correlate each dimension with its like in another set."""
    print_table(groundlab.compare_norms(**given(locals())).iloc[:, :7])
    print_findings(out)


@app.command()
@reads_table
def lexical(
    norms: Norms,
    out: Out,
    decisions: Annotated[str | None, text("Times and errors.  [default: the norms' own, or elp, or meld-sch]")] = None,
    outcomes: Annotated[str | None, text("Columns to predict as they are.  [default: zRT and errors]")] = None,
    predictors: Annotated[str | None, text("Composites or ratings.  [default: composites, and any embodiment]")] = None,
    frequencies: Annotated[str | None, text("[default: a column at hand, or subtlex-us, or subtlex-ch]")] = None,
    controls: Annotated[str | None, text("[default: length, frequency and those of --controls-file]")] = None,
    controls_file: ControlsFile = None,
    language: TableLanguage = None,
) -> None:
    """Which composite best predicts lexical decisions, by JZS Bayes factors."""
    print_table(groundlab.lexical_decision(**given(locals())))
    print_findings(out)


@app.command()
@reads_table
def select(
    norms: Norms,
    spread: Annotated[str, text("The dimension to spread, such as concreteness.")],
    out: Out,
    size: Annotated[int, typer.Option(help="Words in the set.")] = 40,
    words: Annotated[str | None, text("A file of the words to choose from, such as nouns.")] = None,
    length: Annotated[str | None, text("In characters, such as 5-9.")] = None,
    controls: Annotated[str | None, text("[default: frequency, length, old20 and those of --controls-file]")] = None,
    controls_file: ControlsFile = None,
    model: Model = None,
    vectors: Vectors = None,
    clusters: Annotated[int | None, text("How many spectral clusters.  [default: up to 8]")] = None,
    cluster: Annotated[int | None, text("Which of them.  [default: the most spread]")] = None,
    layers: Annotated[str | None, text("Of the model.  [default: the middle one]", "--layer")] = None,
    template: Template = None,
    pooling: Pooling = "mean",
    language: TableLanguage = None,
    dtype: Dtype = "auto",
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Build a set of stimuli, and the list of its odd-one-out trials."""
    typer.echo(", ".join(groundlab.select_stimuli(**given(locals()))["word"]))
    print_findings(out)
