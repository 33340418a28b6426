"""The job file's schema. Nothing here imports torch, so a faulty job is refused at once."""

import difflib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from deformer import datasets
from deformer.errors import DeformerError
from deformer.scales import Scale

FORMAT_VERSION = 3  # Earlier versions only lack fields that have defaults, so they are read as they are.
BUDGETS = ("max_steps", "max_epochs", "max_minutes")
SERIES_KEYS = ("time", "id", "variable", "value")

Kind = Literal["image", "tabular", "ardm", "csdi"]
Precision = Literal["auto", "float32", "bfloat16"]
Defaults = dict[str, dict[str, Any]]  # For the keys of a job's two mappings.


def _number(value: object) -> object:
    # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


Count = Annotated[int, BeforeValidator(_number), Field(ge=0)]
Size = Annotated[Count, Field(gt=0)]
Amount = Annotated[float, BeforeValidator(_number), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Positive, Field(lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def _texts(value: Any) -> list[str]:
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if any(each is None or isinstance(each, bool) for each in values):
        raise ValueError("should be text: put words such as null and no in quotes")
    return [str(each) for each in values]


Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]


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


class TrainSettings(Reading):
    """The `train` mapping. docs/jobs.md describes each key."""

    dataset: str
    array: str | None = None  # Which array of a .npz or .h5 file holds the images.
    train_prop: Share = 0.98
    missing_ratio: Share = 0.1
    fold: Annotated[Count, Field(le=4)] = 0
    batch_size: Size = 1
    micro_batch_size: Size | None = None
    workers: Count = 0  # Accepted for the original's job files; batches come straight from memory.
    learning_rate: Positive
    weight_decay: Amount = 0.0
    optimizer: Literal["adam", "muon"] = "adam"
    schedule: Literal["plateau", "linear"] = "plateau"
    patience: Count = 5
    max_steps: Count | None = None
    max_epochs: Count | None = None
    max_minutes: Positive | None = None
    epoch_steps: Size | None = None
    seed: Annotated[Count, Field(lt=2**32)] = 2010
    eval_examples: Size | None = None
    valid_examples: Size | None = None
    ensemble_orders: Annotated[Count, Field(ge=10)] = 10
    checkpoint_minutes: Positive = 10.0
    precision: Precision = "auto"
    eval_precision: Precision = "float32"
    compile: bool = False

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, key) is not None for key in BUDGETS)


class ModelSettings(Section):
    """The `model` mapping. docs/jobs.md describes each key."""

    recipe: Literal["paper", "tuned"] = "paper"
    nhead: Size = 4
    dim_feedforward: Size = 384
    num_layers: Size = 3
    dropout: Annotated[Amount, Field(lt=1)] = 0.0
    # The paper's models
    mlp_layers: Annotated[list[Size], Field(min_length=1)] = [128, 256, 512]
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


class JobSettings(Section):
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


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win, which hides a job file that was appended to twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise DeformerError(f"the key {key.value!r} is repeated on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1:30 as 90 and 010 as 8. Numbers stay text until the schema converts or refuses them.
for _tag in ("int", "float"):
    _UniqueKeyLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def find_job_file(folder: Path) -> Path:
    """JOB/JOB.yaml, or the only job file in a folder that has been renamed."""
    named, present = folder / f"{folder.resolve().name}.yaml", list(folder.glob("*.yaml"))
    return present[0] if len(present) == 1 and not named.exists() else named


def is_data_file(dataset: object, kind: Kind, own_datasets: tuple[str, ...] = ()) -> bool:
    """Whether `train.dataset` is the path of a user's data. No benchmark's name has a dot or a slash."""
    is_path = isinstance(dataset, str) and any(mark in dataset for mark in "./\\")
    return kind in _FILES and is_path and dataset not in own_datasets


def read_job(
    path: Path, kind: Kind, own_datasets: tuple[str, ...] = (), defaults: Defaults | None = None
) -> JobSettings:
    """Read and check a job file for one kind of model. Every problem is reported at once, by key."""
    try:
        return check_job(yaml.load(path.read_bytes(), _UniqueKeyLoader), kind, own_datasets, defaults)
    except FileNotFoundError:
        raise DeformerError(f"there is no job file {path}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise DeformerError(f"{path}: line {line} is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise DeformerError(f"{path}: is not text in UTF-8 or UTF-16") from None
    except DeformerError as error:
        raise DeformerError(f"{path}: {error}") from None


def check_job(
    job: object, kind: Kind, own_datasets: tuple[str, ...] = (), defaults: Defaults | None = None
) -> JobSettings:
    """Fill in `defaults` and then those of the job's recipe, and check the result."""
    if not isinstance(job, dict) or not all(isinstance(job.get(s) or {}, dict) for s in ("train", "model")):
        raise DeformerError("a job holds two mappings, `train` and `model`, with their keys indented")
    train, model = dict(job.get("train") or {}), dict(job.get("model") or {})
    from_file = is_data_file(train.get("dataset"), kind, own_datasets)
    # One of the original's job files may name other images, and keeps its own model and budget.
    papers = kind == "image" and (model.get("recipe") == "paper" or "mlp_layers" in model)
    if from_file and not papers:
        model = {"recipe": "tuned"} | (defaults or {}).get("model", {}) | model
        # Until the data is read its budget is unknown. A budget of the user's own replaces it.
        budgeted = any(train.get(key) is not None for key in BUDGETS)
        sized = (defaults or {}).get("train", {"max_steps": 0})
        train = {key: value for key, value in sized.items() if not (budgeted and key in BUDGETS)} | train
    recipe = "tuned" if model.get("recipe") == "tuned" else "paper"
    train = _TRAIN_DEFAULTS.get((recipe, kind), {}) | train
    if recipe == "tuned":
        budget = any(train.get(key) is not None for key in BUDGETS)
        train = _TUNED_TRAINING | {"schedule": "linear" if budget else "plateau"} | train

    names = _DATASETS[kind] + own_datasets
    problems = list(_file_problems(train, model, kind) if from_file else _name_problems(train, kind, names))
    problems += _misplaced_keys(train, model, kind, from_file)
    problems += _recipe_problems(model, kind, recipe)
    try:
        settings = JobSettings.model_validate(job | {"train": train, "model": model})
    except pydantic.ValidationError as error:
        problems += map(_describe, error.errors())
    else:
        if settings.train.schedule == "linear" and not settings.train.has_budget:
            problems.append("train.schedule: linear needs max_steps, max_epochs or max_minutes to end on")
    if problems:
        raise DeformerError("; ".join(problems))
    return settings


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
        yield f"train.dataset: the {kind} model takes {choices}, not {train['dataset']!r}"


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


def _describe(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "extra_forbidden":
        known = {name: name for name in JobSettings.model_fields}
        known |= {name: f"train.{name}" for name in TrainSettings.model_fields}
        known |= {name: f"model.{name}" for name in ModelSettings.model_fields}
        close = difflib.get_close_matches(str(error["loc"][-1]).lower(), known, n=1)
        return f"{key} is not a known key" + (f" (did you mean {known[close[0]]}?)" if close else "")
    return message if key == "model" else f"{key}: {message} (got {error['input']!r})"


class ModelSpec(Section):
    """What `model.json` holds: all that is needed to rebuild a model around its weights."""

    format_version: int = FORMAT_VERSION
    kind: Kind
    shape: tuple[Size, ...]
    levels: Size | None = None
    columns: tuple[str, ...] = ()
    scales: tuple[Scale, ...] = ()  # These two describe a user's table: its bins, and how it is read.
    table: dict[str, Any] = {}
    settings: ModelSettings
    # Weights that began in the original expect its unscaled inputs, and no floor under their deviations.
    imported: bool = False
    own_images: bool = False  # Fitted to a user's images, so arrays are read as those were.

    def safe_precision(self, precision: Precision) -> Precision:
        """Imported weights grew up in float32, on raw inputs that make large activations."""
        return "float32" if self.imported and precision == "auto" else precision
