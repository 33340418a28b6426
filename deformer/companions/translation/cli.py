"""The `translate` command. It imports its work when run, so that help is instant."""

import sys
from contextlib import nullcontext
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
    from deformer.commands import find_model
    from deformer.companions.translation.scores import text_scores
    from deformer.companions.translation.texts import read_lines, read_parallel
    from deformer.training.report import plus_minus

    if companions.kind_of(folder := find_model(model)) != "seq2seq":
        raise DeformerError(f"{folder} holds no encoder-decoder Transformer, which train_seq2seq.py trains")
    lines, references = read_parallel(file, reference) if reference else (read_lines(file), [])
    if out:
        _check_output(out, folder, file, reference)
    translator = companions.load(folder)
    translations = translator.translate(lines, beam)
    with files.atomic_write(out) if out else nullcontext(sys.stdout.buffer) as stream:
        stream.write("".join(f"{line}\n" for line in translations).encode())
        stream.flush()
    if reference:
        # Lines that are blank in both files would count as exact matches.
        scored = [n for n, line in enumerate(lines) if line.strip() or references[n].strip()]
        scores, errors = text_scores(
            [translations[n] for n in scored], [references[n] for n in scored], translator.settings.lowercase
        )
        for name, score in scores.items():
            (print if out else tell)(f"{name}: {score:.4f}{plus_minus(errors[name])}")


def _check_output(out: Path, folder: Path, *inputs: Path | None) -> None:
    """Translations go by any suffix, such as .en, so the model's own files are told apart by name."""
    from deformer.schema import find_job_file
    from deformer.storage import SPEC, WEIGHTS

    own = (folder / name for name in (SPEC, WEIGHTS, files.CHECKPOINT, files.METRICS, files.RESULTS))
    if out.resolve() in {path.resolve() for path in (*own, find_job_file(folder))}:
        raise DeformerError(f"{out} is part of the model: choose another file for -o")
    for source in inputs:
        files.check_not_input(out, source)
    if out.is_dir() or out.suffix.lower() == ".gz":
        raise DeformerError(f"{out}: -o must name a plain text file")
    files.check_has_folder(out)
