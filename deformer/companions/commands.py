"""What the companions' commands share."""

from pathlib import Path

from deformer import companions
from deformer.commands import find_model
from deformer.errors import DeformerError
from deformer.files import SPEC, output

_DESCRIPTIONS = {
    "r_transformer": "an R-Transformer (for `deformer score` and `continue`)",
    "seq2seq": "an encoder-decoder Transformer (for `deformer translate`)",
    "tab_vae": "an energy model (for `deformer disaggregate`)",
}


def find_companion(model: Path, kind: str) -> Path:
    """The folder of a model of this kind."""
    if (found := companions.kind_of(folder := find_model(model))) == kind:
        return folder
    if found is None:  # It may also be a companion's whose description is damaged.
        raise DeformerError(f"{folder / SPEC} does not describe {_DESCRIPTIONS[kind]}")
    raise DeformerError(f"{folder} holds {_DESCRIPTIONS[found]}, not {_DESCRIPTIONS[kind]}")


def write_text(out: Path | None, text: str) -> None:
    """In UTF-8, to `out` or to standard output."""
    with output(out) as stream:
        stream.write(text.encode())
