"""The job file and the saved description of an energy model. Nothing here imports torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from deformer.errors import DeformerError
from deformer.schema import (
    Amount,
    BaseSettings,
    BaseSpec,
    Fraction,
    LoopSettings,
    Positive,
    Section,
    Size,
    Texts,
)
from deformer.settings import Reading

FLOOR = 5.0  # Watts. Lower readings count as zero.
Unit = Literal["W", "kW", "Wh", "kWh"]
Name = Annotated[str, Field(pattern=r"^[^\W_]\w*$")]  # It becomes part of a column's name, and of a score's.
Chance = Annotated[Amount, Field(le=1)]


class Appliance(Section):
    """In watts and seconds. The last two shape only the true on/off states."""

    cutoff: Positive
    threshold: Positive
    min_on: Amount = 0.0
    min_off: Amount = 0.0

    @model_validator(mode="after")
    def _can_be_on(self) -> Self:
        if self.threshold >= self.cutoff:
            raise ValueError("threshold must be below cutoff")
        return self


# The limits of BERT4NILM (Yue et al. 2020): for REDD, and for UK-DALE where REDD lacks the appliance.
KNOWN: dict[str, dict[str, float]] = {
    "fridge": {"cutoff": 400, "threshold": 50, "min_on": 60, "min_off": 12},
    "washer_dryer": {"cutoff": 3500, "threshold": 20, "min_on": 1800, "min_off": 156},
    "washing_machine": {"cutoff": 2500, "threshold": 20, "min_on": 1800, "min_off": 156},
    "microwave": {"cutoff": 1800, "threshold": 200, "min_on": 12, "min_off": 30},
    "dishwasher": {"cutoff": 1200, "threshold": 10, "min_on": 1800, "min_off": 1800},
    "kettle": {"cutoff": 3100, "threshold": 2000},
}


def _with_known_limits(value: Any) -> Any:
    """A list of names will do for appliances that are known."""
    if isinstance(value, str | list):
        value = dict.fromkeys(map(str, [value] if isinstance(value, str) else value))
    if not isinstance(value, dict):
        return value
    return {
        name: KNOWN.get(name, {}) | (given or {}) if isinstance(given or {}, dict) else given
        for name, given in value.items()
    }


Appliances = Annotated[dict[Name, Appliance], BeforeValidator(_with_known_limits), Field(min_length=1)]
House = Annotated[str, BeforeValidator(str)]


class MeterReading(Section):
    """What a user may say about a table of readings. None leaves the matter to the file."""

    time: Texts = ()
    mains: Texts = ()
    unit: Unit | None = None
    file_step: Positive | None = None  # Seconds between the rows of a file that has no times.
    missing: Texts | None = None
    header: bool | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise DeformerError("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from None

    def for_table(self) -> Reading:
        return Reading(**self.model_dump(include=Reading.model_fields.keys() & MeterReading.model_fields))


class TrainSettings(LoopSettings, MeterReading):
    """The `train` mapping. docs/tab-vae.md describes each key."""

    batch_size: Size = 16
    learning_rate: Positive = 0.004
    weight_decay: Amount = 0.05
    optimizer: Literal["adam", "muon", "sgd"] = "muon"
    clip: Positive | None = 1.0
    epoch_steps: Size | None = 2000
    root_path: str | None = None
    data_path: str | None = None
    appliances: Appliances
    columns: dict[House, dict[str, Texts]] = Field(default={})  # By house and appliance.
    test_houses: Texts = ()
    step: Positive = 6.0
    mains_cutoff: Positive = 6000.0
    input_dim: Annotated[Size, Field(le=7)] = 7
    beta_end: Fraction = 0.0
    remix: Chance = 0.8
    mask_share: Chance = 0.2
    kl_weight: Amount = 0.002
    tc_weight: Amount = 0.01

    @model_validator(mode="after")
    def _columns_are_of_appliances(self) -> Self:
        for house, columns in self.columns.items():
            for name in columns.keys() - self.appliances.keys():
                raise ValueError(f"train.columns.{house}: {name} is not among train.appliances")
        return self


class ModelSettings(Section):
    """The `model` mapping. docs/tab-vae.md describes each key."""

    network: Literal["tab_vae", "vae", "dae", "seq2seq", "seq2point"] = "tab_vae"
    window: Annotated[Size, Field(ge=4)] = 1024
    stride: Size = 16
    levels: Annotated[Size, Field(le=12)] = 5
    width: Size = 80
    nhead: Size = 2
    latent_dim: Size = 4
    dropout: Fraction = 0.0
    tc_estimator: Literal["batch", "discriminator"] = "batch"
    discriminator_layers: tuple[Size, ...] = (128, 128, 128)

    @property
    def is_vae(self) -> bool:
        return self.network in ("tab_vae", "vae")

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.stride not in (1, 2, 4, 8, 16, 32):
            raise ValueError("model.stride must be 1, 2, 4, 8, 16 or 32")
        if self.window % (unit := self.stride * 2 ** ((self.levels - 1) * self.is_vae)):
            levels = " and model.levels" * self.is_vae
            raise ValueError(f"model.window must be a multiple of {unit}, given model.stride{levels}")
        if self.width % self.nhead:
            raise ValueError("model.width must be a multiple of model.nhead")
        return self


class EnergySettings(BaseSettings):
    train: TrainSettings
    model: ModelSettings


class EnergySpec(BaseSpec):
    kind: Literal["tab_vae"] = "tab_vae"
    settings: ModelSettings
    appliances: Appliances
    step: Positive
    input_dim: Annotated[Size, Field(le=7)]
    mains_cutoff: Positive
    mean: float  # Of the training mains, like the deviation.
    deviation: Positive
