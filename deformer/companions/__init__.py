"""Three other systems on the DEformer's framework. Nothing in the core imports them."""

import importlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deformer.errors import DeformerError
from deformer.files import SPEC

if TYPE_CHECKING:
    from deformer.companions.job import CompanionJob

# Each kind's package, whose `job` module is imported on first use, and its benchmarks.
SYSTEMS = {
    "r_transformer": ("sequences", ("pixel-mnist", "nottingham", "jsb", "ptb-char", "ptb-word")),
    "seq2seq": ("translation", ("patterns", "multi30k")),
    "tab_vae": ("energy", ("redd", "ukdale", "refit")),
}
BENCHMARKS = {name: kind for kind, (_, names) in SYSTEMS.items() for name in names}


def job_type(kind: str) -> "type[CompanionJob[Any]]":
    return importlib.import_module(f"{__name__}.{SYSTEMS[kind][0]}.job").JOB


def kind_of(folder: Path) -> str | None:
    """The kind of the companion's model in this folder, if it holds one."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (kind := json.loads((folder / SPEC).read_bytes())["kind"]) in SYSTEMS:
            return kind
    return None


def load(folder: str | Path, device: Any = None) -> Any:
    """Open a companion's best model, on CUDA when there is one unless `device` says otherwise."""
    folder = Path(folder).expanduser()
    if (kind := kind_of(folder)) is None:
        raise DeformerError(f"{folder} holds no model of kind {' or '.join(SYSTEMS)}")
    return job_type(kind).load(folder, device)
