"""What the job files and saved descriptions of all models have in common. Nothing here imports torch."""

import difflib
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from deformer.errors import DeformerError

FORMAT_VERSION = 4  # Earlier versions only lack fields that have defaults, so they are read as they are.
BUDGETS = ("max_steps", "max_epochs", "max_minutes")

Precision = Literal["auto", "float32", "bfloat16"]


def names_budget(train: Mapping[str, Any]) -> bool:
    return any(train.get(key) is not None for key in BUDGETS)


def default_schedule(train: Mapping[str, Any]) -> str:
    """For every recipe but a paper's."""
    return "linear" if names_budget(train) else "plateau"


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
Fraction = Annotated[Amount, Field(lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def _texts(value: Any) -> list[str]:
    values = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if any(each is None or isinstance(each, bool) for each in values):
        raise ValueError("should be text: put words such as null and no in quotes")
    return [str(each) for each in values]


Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]


class LoopSettings(Section):
    """The keys of the `train` mapping that the loop reads. docs/jobs.md describes each."""

    dataset: str
    batch_size: Size = 1
    micro_batch_size: Size | None = None
    learning_rate: Positive
    weight_decay: Amount = 0.0
    optimizer: Literal["adam", "muon", "sgd"] = "adam"
    adam_beta2: Share | None = None
    adam_eps: Positive = 1e-8
    clip: Positive | None = None
    schedule: Literal["plateau", "linear", "warmup"] = "plateau"
    warmup_steps: Size = 20
    patience: Count = 5
    max_steps: Count | None = None
    max_epochs: Count | None = None
    max_minutes: Positive | None = None
    epoch_steps: Size | None = None
    seed: Annotated[Count, Field(lt=2**32)] = 2010
    eval_examples: Size | None = None
    valid_examples: Size | None = None
    checkpoint_minutes: Positive = 10.0
    precision: Precision = "auto"
    eval_precision: Precision = "float32"
    compile: bool = False

    @property
    def has_budget(self) -> bool:
        return names_budget(vars(self))


class BaseSettings(Section):
    """A job file."""

    train: LoopSettings
    model: Section


class BaseSpec(Section):
    """A `model.json`: all that is needed to rebuild a model around its weights."""

    format_version: int = FORMAT_VERSION
    kind: str
    settings: Section
    # Weights that began in the original expect its unscaled inputs, and no floor under their deviations.
    imported: bool = False

    def safe_precision(self, precision: Precision) -> Precision:
        """Imported weights grew up in float32, on raw inputs that make large activations."""
        return "float32" if self.imported and precision == "auto" else precision


Settings = TypeVar("Settings", bound=BaseSettings)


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


def is_path(dataset: object) -> bool:
    """No benchmark's name has a dot or a slash."""
    return isinstance(dataset, str) and any(mark in dataset for mark in "./\\")


def read_job_file(path: Path, check: Callable[[object], Settings]) -> Settings:
    try:
        return check(yaml.load(path.read_bytes(), _UniqueKeyLoader))
    except FileNotFoundError:
        raise DeformerError(f"there is no job file {path}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise DeformerError(f"{path}: line {line} is not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise DeformerError(f"{path}: is not text in UTF-8 or UTF-16") from None
    except DeformerError as error:
        raise DeformerError(f"{path}: {error}") from None


def mappings(job: object) -> dict[str, Any]:
    """A copy of a job file's content, in which `train` and `model` are sure to be mappings."""
    if not isinstance(job, dict) or not all(isinstance(job.get(s) or {}, dict) for s in ("train", "model")):
        raise DeformerError("a job holds two mappings, `train` and `model`, with their keys indented")
    return job | {section: dict(job.get(section) or {}) for section in ("train", "model")}


def validated(schema: type[Settings], job: dict[str, Any], problems: Iterable[str] = ()) -> Settings:
    """Every problem is reported at once, by key, after those that the caller has found."""
    problems = list(problems)
    try:
        settings = schema.model_validate(job)
    except pydantic.ValidationError as error:
        problems += (_describe(each, schema) for each in error.errors())
    else:
        if settings.train.schedule == "linear" and not settings.train.has_budget:
            problems.append("train.schedule: linear needs max_steps, max_epochs or max_minutes to end on")
    if problems:
        raise DeformerError("; ".join(problems))
    return settings


def _describe(error: Any, schema: type[BaseSettings]) -> str:
    key = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "extra_forbidden":
        known = {name: name for name in schema.model_fields}
        for section, field in schema.model_fields.items():
            known |= {name: f"{section}.{name}" for name in getattr(field.annotation, "model_fields", ())}
        close = difflib.get_close_matches(str(error["loc"][-1]).lower(), known, n=1)
        return f"{key} is not a known key" + (f" (did you mean {known[close[0]]}?)" if close else "")
    # A rule about several keys names them itself.
    return message if key in ("", "train", "model") else f"{key}: {message} (got {error['input']!r})"
