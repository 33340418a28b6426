"""The schema of a DEformer's job file. Nothing here imports torch, so a faulty job is refused at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from deformer import datasets
from deformer.scales import Scale
from deformer.schema import (
    BUDGETS,
    Amount,
    BaseSettings,
    BaseSpec,
    Count,
    Fraction,
    LoopSettings,
    Section,
    Share,
    Size,
    Texts,
    default_schedule,
    is_path,
    mappings,
    names_budget,
    read_job_file,
    validated,
)

SERIES_KEYS = ("time", "id", "variable", "value")

Kind = Literal["image", "tabular", "ardm", "csdi"]
Defaults = dict[str, dict[str, Any]]  # For the keys of a job's two mappings.


class Reading(Section):
    """What a user may say about how a table is to be read. None leaves the matter to the file."""

    categorical: Texts = ()
    numeric: Texts = ()
    ignore: Texts = ()
    missing: Texts | None = None  # Spellings of a gap, besides the empty cell.
    header: bool | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    # The columns of series: when and whose a row is, and in a long file, what it measures and the result.
    time: Texts = ()
    id: Texts = ()
    variable: str | None = None
    value: str | None = None

    @property
    def of_series(self) -> bool:
        return any(getattr(self, key) for key in SERIES_KEYS)


class TrainSettings(LoopSettings, Reading):
    """The `train` mapping. docs/jobs.md describes each key."""

    array: str | None = None  # Which array of a .npz or .h5 file holds the images.
    train_prop: Share = 0.98
    missing_ratio: Share = 0.1
    fold: Annotated[Count, Field(le=4)] = 0
    workers: Count = 0  # Accepted for the original's job files; batches come straight from memory.
    ensemble_orders: Annotated[Count, Field(ge=10)] = 10


class ModelSettings(Section):
    """The `model` mapping. docs/jobs.md describes each key."""

    recipe: Literal["paper", "tuned"] = "paper"
    nhead: Size = 4
    dim_feedforward: Size = 384
    num_layers: Size = 3
    dropout: Fraction = 0.0
    # The paper's models
    mlp_layers: Annotated[list[Size], Field(min_length=1)] = Field(default=[128, 256, 512])
    idx_embed_dim: Size = 20
    mix_comps: Size = 150
    # The tuned models
    width: Size = 128
    attention_layers: Count = 0
    neighbours: Size = 5
    bins: Annotated[Count, Field(ge=2)] = 256
    cells_per_example: Size = 64
    lookahead: Amount = 3.0
    members: Size = 1
    factors: Size = 16
    anchored: bool = False

    @property
    def d_model(self) -> int:
        return self.width if self.recipe == "tuned" else self.mlp_layers[-1]

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.d_model % self.nhead:
            raise ValueError(f"model.nhead ({self.nhead}) must divide the token width ({self.d_model})")
        if self.attention_layers > self.num_layers:
            raise ValueError(f"model.attention_layers cannot exceed model.num_layers ({self.num_layers})")
        return self


class JobSettings(BaseSettings):
    train: TrainSettings
    model: ModelSettings


_PAPER_MODEL_KEYS = ("mlp_layers", "nhead", "dim_feedforward", "num_layers", "dropout")
_ONLY_IN_RECIPE = {
    "paper": {"mlp_layers", "idx_embed_dim", "mix_comps"},
    "tuned": {"width", "attention_layers", "neighbours", "bins", "cells_per_example", "lookahead"}
    | {"members", "factors", "anchored"},
}
_DATASETS = {
    "image": datasets.IMAGES,
    "tabular": datasets.TABLES,
    "ardm": datasets.TABLES,
    "csdi": datasets.SERIES,
}
# The kinds whose `train.dataset` may be a path, and what it then names.
_FILES = {"tabular": "a table", "csdi": "a table of series", "image": "images, such as ./photos"}
_TRAIN_DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("paper", "tabular"): {"batch_size": 128},
    ("paper", "ardm"): {"batch_size": 128},
    ("paper", "csdi"): {"dataset": "physionet", "learning_rate": 1e-5},
    ("tuned", "image"): {"batch_size": 32},
    ("tuned", "tabular"): {"batch_size": 256},
    ("tuned", "csdi"): {"dataset": "physionet", "batch_size": 32},
}
_TUNED_TRAINING = {"optimizer": "muon", "learning_rate": 0.005, "weight_decay": 0.02}


def is_data_file(dataset: object, kind: Kind, own_datasets: tuple[str, ...] = ()) -> bool:
    """Whether `train.dataset` is the path of a user's data."""
    return kind in _FILES and is_path(dataset) and dataset not in own_datasets


def read_job(
    path: Path, kind: Kind, own_datasets: tuple[str, ...] = (), defaults: Defaults | None = None
) -> JobSettings:
    """Read and check a job file for one kind of model. Every problem is reported at once, by key."""
    return read_job_file(path, lambda job: check_job(job, kind, own_datasets, defaults))


def check_job(
    job: object, kind: Kind, own_datasets: tuple[str, ...] = (), defaults: Defaults | None = None
) -> JobSettings:
    """Fill in `defaults` and then those of the job's recipe, and check the result."""
    job = mappings(job)
    train, model = job["train"], job["model"]
    from_file = is_data_file(train.get("dataset"), kind, own_datasets)
    # One of the original's job files may name other images, and keeps its own model and budget.
    papers = kind == "image" and (model.get("recipe") == "paper" or "mlp_layers" in model)
    if from_file and not papers:
        model = {"recipe": "tuned"} | (defaults or {}).get("model", {}) | model
        # Until the data is read its budget is unknown. A budget of the user's own replaces it.
        budgeted = names_budget(train)
        sized = (defaults or {}).get("train", {"max_steps": 0})
        train = {key: value for key, value in sized.items() if not (budgeted and key in BUDGETS)} | train
    recipe = "tuned" if model.get("recipe") == "tuned" else "paper"
    train = _TRAIN_DEFAULTS.get((recipe, kind), {}) | train
    if recipe == "tuned":
        train = _TUNED_TRAINING | {"schedule": default_schedule(train)} | train

    names = _DATASETS[kind] + own_datasets
    problems = list(_file_problems(train, model, kind) if from_file else _name_problems(train, kind, names))
    problems += _misplaced_keys(train, model, kind, from_file)
    problems += _recipe_problems(model, kind, recipe)
    return validated(JobSettings, job | {"train": train, "model": model}, problems)


def _file_problems(train: dict[str, Any], model: dict[str, Any], kind: Kind) -> Iterator[str]:
    if kind == "image":
        return
    if kind == "csdi" and not train.get("time"):
        yield "train.time is missing: it names the column of times"
    for key in SERIES_KEYS if kind == "tabular" else ():
        if train.get(key):
            yield f"train.{key} applies to series, which train_deformer_csdi.py trains"
    if model["recipe"] == "paper":
        yield "model.recipe: a table in a file needs `tuned`; the paper's model takes no gaps or categories"
    if str(model.get("attention_layers", 0)) != "0":
        yield "model.attention_layers: the model of a table in a file has none"


def _name_problems(train: dict[str, Any], kind: Kind, names: tuple[str, ...]) -> Iterator[str]:
    if "dataset" in train and train["dataset"] not in names:
        choices = ", ".join(names) + (f" or the path of {_FILES[kind]}" if kind in _FILES else "")
        yield (
            f"train.dataset: the {kind} model takes {choices}, not {train['dataset']!r} "
            "(another name is known only to a script that lists it in own_datasets)"
        )


def _misplaced_keys(
    train: dict[str, Any], model: dict[str, Any], kind: Kind, from_file: bool
) -> Iterator[str]:
    if "anchored" in model and kind != "image":
        yield "model.anchored applies only to images"
    if "array" in train and not (from_file and kind == "image"):
        yield "train.array applies only to images in a file"
    if from_file and kind != "image":
        return
    if "members" in model and kind != "csdi":
        yield "model.members applies only to series, and to a table in a file"
    keys = [f"train.{key}" for key in train if key in Reading.model_fields] + ["model.factors"] * (
        "factors" in model
    )
    yield from (f"{key} applies only to a table in a file" for key in keys)


def _recipe_problems(model: dict[str, Any], kind: Kind, recipe: str) -> Iterator[str]:
    if recipe == "tuned" and kind == "ardm":
        yield "model.recipe: the tuned table model is trained by train_deformer_tabular.py"
    for other, keys in _ONLY_IN_RECIPE.items():
        if other != recipe:
            yield from (f"model.{key} applies only with `recipe: {other}`" for key in model if key in keys)
    if recipe == "paper":
        extra = {"image": (), "csdi": ("idx_embed_dim",)}.get(kind, ("idx_embed_dim", "mix_comps"))
        yield from (f"model.{key} is missing" for key in _PAPER_MODEL_KEYS + extra if key not in model)


class ModelSpec(BaseSpec):
    """What `model.json` holds: all that is needed to rebuild a model around its weights."""

    kind: Kind
    shape: tuple[Size, ...]
    levels: Size | None = None
    columns: tuple[str, ...] = ()
    scales: tuple[Scale, ...] = ()  # These two describe a user's table: its bins, and how it is read.
    table: dict[str, Any] = Field(default_factory=dict)
    settings: ModelSettings
    own_images: bool = False  # Fitted to a user's images, so arrays are read as those were.
    own_parts: tuple[str, ...] = ()  # Classes from the script that trained it, which alone can rebuild it.
