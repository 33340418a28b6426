"""The commands for a model of text. They import their work when run, so that help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from deformer import companions
from deformer.errors import DeformerError, tell_notes
from deformer.options import Model, Seed

if TYPE_CHECKING:
    from deformer.companions.sequences.text_model import TextModel


def continue_text(
    model: Model,
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="The text to go on from.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="In place of FILE.")] = None,
    n: Annotated[int, typer.Option("-n", min=1, max=10**6, help="Characters or words to add.")] = 200,
    temperature: Annotated[float, typer.Option(min=0, help="0 takes the likeliest each time.")] = 1.0,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .txt file.")] = None,
    seed: Seed = 0,
) -> None:
    """Write what an R-Transformer of text expects to come next."""
    from deformer.commands import check_output
    from deformer.companions.commands import write_text
    from deformer.companions.text_files import read_text

    if file and prompt is not None:
        raise DeformerError("give FILE or --prompt, not both")
    # An editor ends the last line, whether or not its writer had finished it.
    text = read_text(file).removesuffix("\n") if file else prompt or ""
    check_output(out, (".txt",), file)
    loaded = _load(model)
    # Only the end of a long text is read.
    text = text[-100 * loaded.seq_len :]
    _note_unknown(loaded.vocabulary.unknown(text), "the model knows nothing of them")
    continuation = loaded.continue_text(text, n, temperature, seed)
    write_text(out, continuation.removesuffix("\n") + "\n")


def score_text(folder: Path, file: Path | None, out: Path | None) -> None:
    from deformer.commands import check_output, write_table
    from deformer.companions.text_files import read_text

    loaded = _load(folder)
    if file is None:
        raise DeformerError(
            f"name a text file to score: the test split's scores are in {folder}/results.json"
        )
    text = read_text(file).strip("\n") + "\n"  # As in training.
    if text.isspace():
        raise DeformerError(f"{file}: it is empty")
    check_output(out, (".csv",), file)
    scores = loaded.score(text)
    _note_unknown(int(scores["unknown"]), "each is scored as <unk>, so compare only texts with a like share")
    write_table(out, list(scores), [[round(value, 6) for value in scores.values()]])


def _load(model: Path) -> "TextModel":
    from deformer.companions.commands import find_companion
    from deformer.companions.sequences.text_model import TextModel

    folder = find_companion(model, "r_transformer")
    if not isinstance(loaded := companions.load(folder), TextModel):
        raise DeformerError(f"{folder} holds no R-Transformer of text; its job's scores are in results.json")
    return loaded


def _note_unknown(count: int, consequence: str) -> None:
    tell_notes([f"{count:,} of the text's tokens are not in the vocabulary: {consequence}"] * bool(count))
