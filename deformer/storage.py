"""Saved models: a folder with `model.json` and `best_params.pth`, or a job folder that the original wrote."""

import json
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic
import torch
from torch import Tensor

from deformer.deformer import DEformer, DEformerCSDI, DEformerTabular, DEformerTabularARDM
from deformer.draws import seeded
from deformer.errors import DeformerError
from deformer.files import SPEC, WEIGHTS, atomic_write
from deformer.inference import Predictor
from deformer.models import Model
from deformer.schema import FORMAT_VERSION, BaseSpec, find_job_file
from deformer.settings import Kind, ModelSpec, read_job
from deformer.timelines.model import TunedTimeline
from deformer.tuned import TunedImage, TunedTabular
from deformer.tuned_anchored import AnchoredImage
from deformer.tuned_mixed import TunedMixed
from deformer.tuned_series import TunedSeries

ORIGINAL_CSDI_WEIGHTS = "csdi_best_params.pth"
Edit = Callable[[Model], object]
Weights = dict[str, Tensor]
Spec = TypeVar("Spec", bound=BaseSpec)

MODELS: dict[tuple[str, Kind], type[Model]] = {
    ("paper", "image"): DEformer,
    ("paper", "tabular"): DEformerTabular,
    ("paper", "ardm"): DEformerTabularARDM,
    ("paper", "csdi"): DEformerCSDI,
    ("tuned", "image"): TunedImage,
    ("tuned", "tabular"): TunedTabular,
    ("tuned", "csdi"): TunedSeries,
}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build_model(spec: ModelSpec, seed: int = 2010, edit: Edit | None = None) -> Model:
    """A new model with random weights. `edit` may change it in place, and draws from the same seed."""
    with seeded(seed, torch.device("cpu")):
        model = _model_type(spec)(spec)
        if edit:
            edit(model)
    return model


def _model_type(spec: ModelSpec) -> type[Model]:
    if spec.settings.anchored:
        return AnchoredImage
    if spec.scales:
        return TunedTimeline if spec.kind == "csdi" else TunedMixed
    return MODELS[spec.settings.recipe, spec.kind]


def load(folder: str | Path, device: str | torch.device | None = None, edit: Edit | None = None) -> Predictor:
    """Open a job folder's best model, on CUDA when there is one unless `device` says otherwise."""
    folder = Path(folder).expanduser()
    saved = read_model(folder)
    if saved is None:
        raise DeformerError(f"{folder} is not a saved model: it has no {WEIGHTS}")
    spec, weights = saved
    model = build_model(spec, edit=edit)
    # A folder names its script's classes, but is never trusted to say where code is to be found.
    if missing := sorted(set(spec.own_parts) - set(model.own_parts())):
        raise DeformerError(
            f"the model in {folder} has its script's own {', '.join(missing)}: open it from Python, with "
            "deformer.load(folder, edit=...) and the function that adds it"
        )
    load_weights(model, weights, folder)
    return Predictor(model.to(device or default_device())).eval()


def save(folder: Path, model: Model, spec: ModelSpec) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The description waits for the weights, so that a full disk leaves an earlier model whole.
    with atomic_write(folder / SPEC) as file:
        file.write(spec.model_dump_json(indent=2).encode())
        file.flush()
        write_weights(folder, model)


def write_weights(folder: Path, model: torch.nn.Module) -> None:
    write_tensors(folder / WEIGHTS, {name: tensor.cpu() for name, tensor in model.state_dict().items()})


def weights_file(folder: Path) -> Path | None:
    return next(
        (folder / name for name in (WEIGHTS, ORIGINAL_CSDI_WEIGHTS) if (folder / name).exists()), None
    )


def read_model(folder: Path) -> tuple[ModelSpec, Weights] | None:
    """The description and the weights of the model in `folder`, if it has one."""
    path = weights_file(folder)
    if path is None:
        return None
    weights, mask = read_weights(path)
    # Only the original stores its mask, so the mask outranks a description of some other weights.
    if mask is None and path.name == WEIGHTS and (folder / SPEC).exists():
        return read_spec(folder, ModelSpec), weights
    return _describe_original(path, weights, mask), weights


def read_weights(path: Path) -> tuple[Weights, Tensor | None]:
    """And the attention mask, which the original stores among them."""
    weights = read_tensors(path)
    if not all(isinstance(value, Tensor) for value in weights.values()):
        raise DeformerError(f"{path} is not a plain state_dict")
    return weights, weights.pop("mask", None)


def read_spec(folder: Path, schema: type[Spec]) -> Spec:
    path, kinds = folder / SPEC, get_args(schema.model_fields["kind"].annotation)
    try:
        fields = json.loads(path.read_bytes())
        newer = fields["format_version"] > FORMAT_VERSION
        if not newer and fields["kind"] in kinds:
            return schema.model_validate(fields)
    except (pydantic.ValidationError, ValueError, KeyError, TypeError):
        raise DeformerError(f"{path} is damaged: it does not describe a model") from None
    if not newer:
        raise DeformerError(
            f"{folder} holds a model of kind {fields['kind']}, not {' or '.join(kinds)}"
            + " (`deformer.companions.load` opens it)" * (schema is ModelSpec)
        )
    raise DeformerError(
        f"{path} has format version {fields['format_version']}, and this release reads up to "
        f"{FORMAT_VERSION}: upgrade deformer"
    )


def _describe_original(path: Path, weights: Weights, mask: Tensor | None) -> ModelSpec:
    """The original's files do not name the model: its weights' names and shapes give it away."""
    kind: Kind
    shape: tuple[int, ...]
    levels = None
    if path.name == ORIGINAL_CSDI_WEIGHTS and "final_layer.weight" in weights:
        kind, shape = "csdi", (48, len(weights["idx_embedding.weight"]))
    elif mask is not None and "mix_predictor.weight" in weights:
        kind = "ardm" if "dummy_embedding" in weights else "tabular"
        shape = (len(weights["idx_embedding.weight"]),)
    elif mask is not None and "pixel_classifier.weight" in weights:
        kind, levels = "image", max(len(weights["pixel_classifier.weight"]), 2)
        shape = (3, 32, 32) if levels > 2 else (math.isqrt(len(mask) // 2),) * 2
    else:
        raise DeformerError(f"{path} did not come from the original DEformer, and has no {SPEC} beside it")
    settings = read_job(find_job_file(path.parent), kind).model
    return ModelSpec(kind=kind, shape=shape, levels=levels, settings=settings, imported=True)


def load_weights(model: torch.nn.Module, weights: Weights, folder: Path) -> None:
    expected = model.state_dict()
    for name in sorted(expected.keys() | weights.keys()):
        ours, theirs = (list(w[name].shape) if name in w else "absent" for w in (expected, weights))
        if ours != theirs:
            raise DeformerError(
                f"the weights in {folder} do not fit the `model` settings: {name} is {theirs} in the file "
                f"and {ours} in the model"
            )
    model.load_state_dict(weights)


def read_tensors(path: Path) -> dict[str, Any]:
    """Read onto the CPU, wherever the file was written. Only tensors and plain values are accepted."""
    with path.open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise DeformerError(
                f"{path} is damaged, or holds more than tensors; nothing in it was run"
            ) from None
        except Exception:  # A cut or garbled file fails in many ways inside torch.
            content = None
    if not isinstance(content, dict):
        raise DeformerError(f"{path} is damaged: it is not a whole PyTorch file")
    return content


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # On a full disk, torch's clean-up fails too and hides the cause.
            raise error.__context__ or error from None
