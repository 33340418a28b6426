"""The `translate` command. It imports its work when run, so that help is instant."""

from pathlib import Path
from typing import Annotated

import typer

from deformer import companions, files
from deformer.companions.translation import DEFAULT_BEAM, MAX_BEAM
from deformer.errors import DeformerError, tell
from deformer.options import Model


def translate(
    model: Model,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Text, with one sentence on each line.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A text file, written in UTF-8.")] = None,
    beam: Annotated[int, typer.Option(min=1, max=MAX_BEAM, help="1 is greedy.")] = DEFAULT_BEAM,
    reference: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The right translations: print BLEU against them.")
    ] = None,
) -> None:
    """Translate each line of FILE with an encoder-decoder Transformer."""
    from deformer.companions.commands import find_companion, write_text
    from deformer.companions.translation.texts import read_lines, read_parallel

    folder = find_companion(model, "seq2seq")
    lines, references = read_parallel(file, reference) if reference else (read_lines(file), [])
    if out:
        _check_output(out, file, reference)
    translator = companions.load(folder)
    translations = translator.translate(lines, beam)
    write_text(out, "".join(f"{line}\n" for line in translations))
    if reference:
        from deformer.companions.translation.scores import text_scores
        from deformer.training.report import plus_minus

        # Lines that are blank in both files would count as exact matches.
        scored = [n for n, line in enumerate(lines) if line.strip() or references[n].strip()]
        scores, errors = text_scores(
            [translations[n] for n in scored], [references[n] for n in scored], translator.settings.lowercase
        )
        for name, score in scores.items():
            (print if out else tell)(f"{name}: {score:.4f}{plus_minus(errors[name])}")


def _check_output(out: Path, *inputs: Path | None) -> None:
    files.check_not_model(out)
    for source in inputs:
        files.check_not_input(out, source)
    if out.is_dir() or out.suffix.lower() == ".gz":
        raise DeformerError(f"{out}: -o must name a plain text file")
    files.check_has_folder(out)
