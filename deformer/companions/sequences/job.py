"""A job that trains the R-Transformer, or one of its baselines."""

from typing import TYPE_CHECKING, Any

from deformer.companions.job import CompanionJob
from deformer.companions.sequences import data as sources
from deformer.companions.sequences.settings import MUSIC, SequenceSettings, SequenceSpec
from deformer.datasets import Dataset
from deformer.errors import DeformerError

if TYPE_CHECKING:
    from deformer.companions.r_transformer import RTransformer
    from deformer.companions.sequences.tasks import SequenceTask
    from deformer.companions.sequences.text_model import TextModel


class SequenceJob(CompanionJob[SequenceSettings]):
    kind, schema, spec_schema, own_data = "r_transformer", SequenceSettings, SequenceSpec, "a text file"
    free_model_keys = ("dropout", "emb_dropout", "attention_dropout")

    @classmethod
    def complete(cls, job: dict[str, Any]) -> dict[str, Any]:
        train = job["train"]
        defaults = {"unit": "word"} if train.get("dataset") == "ptb-word" else {}
        return job | {"train": defaults | train}

    def read_data(self) -> Dataset:
        train = self.settings.train
        if train.dataset == "pixel-mnist":
            return sources.pixel_mnist()
        if train.dataset in MUSIC:
            return sources.music(train.dataset)
        if train.dataset in ("ptb-char", "ptb-word"):
            return sources.penn_treebank(train)
        return sources.own_text(self.dataset_path, train)

    def model_spec(self, data: Dataset) -> SequenceSpec:
        train, model = self.settings.train, self.settings.model
        if model.stride > 1 and not data.levels:
            raise DeformerError(f"{self.file}: model.stride skips predictions, so it suits only pixel-mnist")
        if train.transpose and (data.levels or data.columns):
            raise DeformerError(f"{self.file}: train.transpose applies only to music")
        if data.levels:
            return SequenceSpec(settings=model, outputs=data.levels)
        if not data.columns:
            keys = data.streams["train"].shape[1]
            return SequenceSpec(settings=model, inputs=keys, outputs=keys)
        return SequenceSpec(
            settings=model,
            outputs=len(data.columns),
            vocabulary=data.columns,
            unit=train.unit,
            seq_len=train.seq_len,
        )

    @classmethod
    def new_model(cls, spec: SequenceSpec) -> "RTransformer":
        from deformer.companions.r_transformer import RTransformer

        return RTransformer(spec)

    def task(self, model: "RTransformer", data: Dataset) -> "SequenceTask":
        from deformer.companions.sequences.tasks import MusicTask, PixelTask, TextTask

        if data.levels:
            return PixelTask(model, data, self.settings.train)
        return (TextTask if data.columns else MusicTask)(model, data, self.settings.train)

    def report(self, model: "RTransformer", data: Dataset, results: dict[str, Any]) -> None:
        from deformer.companions.loss_plot import draw_losses

        draw_losses(self.folder)

    @classmethod
    def for_use(cls, model: "RTransformer") -> "TextModel | RTransformer":
        from deformer.companions.sequences.text_model import TextModel

        return TextModel(model) if model.spec.vocabulary else model


JOB = SequenceJob
