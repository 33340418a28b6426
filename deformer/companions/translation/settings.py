"""The job file and the saved description of an encoder-decoder Transformer. Nothing here imports torch."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from deformer.companions.translation import DEFAULT_BEAM, MAX_BEAM
from deformer.errors import DeformerError
from deformer.schema import (
    BaseSettings,
    BaseSpec,
    Fraction,
    LoopSettings,
    Section,
    Size,
    Texts,
    is_path,
)

SOS, EOS, PAD, UNKNOWN = range(4)

# The original keeps these under `train`, and repeats them under `test`.
_ORIGINAL_MODEL = {"d_model": 512, "n_heads": 8, "n_layers": 6, "d_ff": 2048, "dropout_p": 0.1, "max_len": 10}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "train": {"batch_size": 16, "schedule": "warmup", "warmup_steps": 4000, "adam_beta2": 0.98}
        | {"adam_eps": 1e-9, "beam": 1},
        "model": _ORIGINAL_MODEL | {"max_len": 128},
    },
    "tuned": {
        "train": {"batch_size": 200, "optimizer": "muon", "learning_rate": 0.005, "weight_decay": 0.1}
        | {"warmup_steps": 30, "beam": DEFAULT_BEAM},
        "model": {"d_model": 192, "n_heads": 4, "n_layers": 3, "d_ff": 512, "dropout_p": 0.1, "max_len": 128},
    },
}


def _two(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) != 2:
        raise ValueError("should name two files, as [SOURCES, TARGETS]")
    return names


FilePair = Annotated[Texts, AfterValidator(_two)]


class TrainSettings(LoopSettings):
    """docs/seq2seq.md describes each key."""

    targets: str | None = None
    valid_files: FilePair | None = None
    test_files: FilePair | None = None
    label_smoothing: Fraction = 0.1
    beam: Annotated[Size, Field(le=MAX_BEAM)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.compile:
            raise ValueError("train.compile: batches differ in length, and each would be compiled anew")
        if is_path(self.dataset) and not self.targets:
            raise ValueError(f"train.targets is missing: it names the file that translates {self.dataset}")
        for key in () if is_path(self.dataset) else ("targets", "valid_files", "test_files"):
            if getattr(self, key):
                raise ValueError(f"train.{key} applies only when train.dataset is a file")
        return self


class ModelSettings(Section):
    recipe: Literal["paper", "tuned"]
    d_model: Size
    n_heads: Size
    n_layers: Size
    d_ff: Size
    dropout_p: Fraction
    max_len: Annotated[Size, Field(ge=3)]
    vocabulary_size: Annotated[Size, Field(le=10**6)] = 4000
    lowercase: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.d_model % self.n_heads:
            raise ValueError(f"model.n_heads ({self.n_heads}) must divide model.d_model ({self.d_model})")
        return self

    @property
    def max_tokens(self) -> int:
        """Of a sentence itself: `max_len` counts its start and its end too."""
        return self.max_len - 2


class JobSettings(BaseSettings):
    train: TrainSettings
    model: ModelSettings


class Subwords(Section):
    """A vocabulary, as `model.json` holds it."""

    size: Size
    sentencepiece: str  # The library's model, in base64: a list of pieces, and no code.


class Seq2SeqSpec(BaseSpec):
    kind: Literal["seq2seq"] = "seq2seq"
    settings: ModelSettings
    source: Subwords
    target: Subwords


def complete(job: dict[str, Any]) -> dict[str, Any]:
    """Put the original's keys where ours go, and fill in the defaults of the job's recipe."""
    train, model, test = job["train"], job["model"], job.pop("test", None) or {}
    if not isinstance(test, dict) or test.keys() - _ORIGINAL_MODEL.keys():
        raise DeformerError(f"`test` may only repeat the model's keys: {', '.join(_ORIGINAL_MODEL)}")
    is_original = bool(test or train.keys() & _ORIGINAL_MODEL.keys())
    _move(train, "epochs", train, "train.max_epochs")
    for key in _ORIGINAL_MODEL:
        _move(train, key, model, f"model.{key}")

    own_files = is_path(train.setdefault("dataset", "patterns"))
    recipe = model.setdefault("recipe", "tuned" if own_files and not is_original else "paper")
    defaults = _DEFAULTS["tuned" if recipe == "tuned" else "paper"]
    train, model = defaults["train"] | train, defaults["model"] | model
    for key, value in test.items():
        if not _same_number(value, model[key]):
            raise DeformerError(f"test.{key} is {value}, but the model is trained with {model[key]}")
    if "learning_rate" not in train:
        train["learning_rate"] = 1  # Stands in if a size is no number, which is then reported by its key.
        with suppress(TypeError, ValueError, ArithmeticError):  # The peak of the paper's formula.
            train["learning_rate"] = abs(float(model["d_model"]) * float(train["warmup_steps"])) ** -0.5
    return job | {"train": train, "model": model}


def _move(train: dict[str, Any], key: str, section: dict[str, Any], name: str) -> None:
    if key in train:
        if (ours := name.partition(".")[2]) in section:
            raise DeformerError(f"train.{key} and {name} are the same setting: keep one")
        section[ours] = train.pop(key)


def _same_number(one: Any, other: Any) -> bool:
    with suppress(TypeError, ValueError):
        return float(one) == float(other)
    return False
