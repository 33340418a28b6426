"""The job file, with the names of the original's flags. docs/r-transformer.md describes each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from deformer.schema import BaseSettings, BaseSpec, Count, Fraction, LoopSettings, Positive, Section, Size

Unit = Literal["char", "word"]
MUSIC = ("nottingham", "jsb")
TEXT_KEYS = ("unit", "vocabulary_size", "seq_len", "validseqlen", "eval_validseqlen")


class SequenceTrainSettings(LoopSettings):
    batch_size: Size = 16
    learning_rate: Positive = 0.005
    optimizer: Literal["adam", "muon", "sgd"] = "muon"
    transpose: Annotated[Count, Field(le=12)] = 0
    unit: Unit = "char"
    vocabulary_size: Annotated[Count, Field(ge=3)] = 10_000
    seq_len: Size = 128
    validseqlen: Size | None = None
    eval_validseqlen: Size | None = None

    @property
    def scored_in_training(self) -> int:
        return self.validseqlen or self.seq_len

    @property
    def scored_in_evaluation(self) -> int:
        return self.eval_validseqlen or self.validseqlen or -(-self.seq_len // 2)

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        for key in ("validseqlen", "eval_validseqlen"):
            if (getattr(self, key) or 0) > self.seq_len:
                raise ValueError(f"train.{key} cannot exceed train.seq_len ({self.seq_len})")
        for key in self.model_fields_set.intersection(TEXT_KEYS):
            if self.dataset in ("pixel-mnist", *MUSIC):
                raise ValueError(f"train.{key} applies only to text")
        if self.dataset in ("ptb-char", "ptb-word") and self.dataset != f"ptb-{self.unit}":
            raise ValueError(f"train.unit cannot be {self.unit} for {self.dataset}")
        return self


class SequenceModelSettings(Section):
    architecture: Literal["r_transformer", "transformer", "lstm", "tcn"] = "r_transformer"
    d_model: Size = 128
    d_ff: Size | None = None
    n_level: Size = 2
    n: Size = 1
    h: Size = 4
    rnn_type: Annotated[Literal["RNN", "GRU", "LSTM"], BeforeValidator(lambda name: str(name).upper())] = (
        "GRU"
    )
    ksize: Size = 4
    stride: Size = 1
    dropout: Fraction = 0.1
    emb_dropout: Fraction = 0.0
    attention_dropout: Fraction = 0.0

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.architecture.endswith("transformer") and self.d_model % self.h:
            raise ValueError(f"model.h ({self.h}) must divide model.d_model ({self.d_model})")
        if self.stride > 1 and self.architecture != "r_transformer":
            raise ValueError("model.stride applies only to the r_transformer's first LocalRNN")
        if self.stride > self.ksize:
            raise ValueError(f"model.stride cannot exceed model.ksize ({self.ksize}), or inputs go unread")
        if self.architecture == "tcn" and self.n_level > 14:
            raise ValueError("model.n_level of a tcn is at most 14: each level doubles its reach")
        return self


class SequenceSettings(BaseSettings):
    train: SequenceTrainSettings
    model: SequenceModelSettings


class SequenceSpec(BaseSpec):
    kind: Literal["r_transformer"] = "r_transformer"
    settings: SequenceModelSettings
    inputs: Size = 1
    outputs: Size
    # Text only: its tokens, what a token is, and the longest context that the model has seen.
    vocabulary: tuple[str, ...] = ()
    unit: Unit | None = None
    seq_len: Size | None = None
