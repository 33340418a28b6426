"""Where bfloat16 is used: in the large matrix products, and only on hardware that has it."""

from contextlib import AbstractContextManager

import torch

from deformer.schema import Precision


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def dtype_name(precision: Precision, device: torch.device) -> str:
    return ("bfloat16" if has_bfloat16(device) else "float32") if precision == "auto" else precision


def autocast(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype_name(precision, device) == "bfloat16")


def float32(like: torch.Tensor) -> AbstractContextManager[object]:
    """For continuous values and parameters: eight bits of mantissa cannot resolve a sharp density."""
    return torch.autocast(like.device.type, enabled=False)


def working_dtype(like: torch.Tensor) -> torch.dtype:
    """What matrix products run in at the moment. Inputs that are built in it need no conversion."""
    device = like.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else like.dtype


def fixed_shapes(device: torch.device) -> bool:
    """Whether to pad to sizes that the data cannot change. To learn a size from a tensor, the host must wait
    for a GPU and a compiled graph must break. A plain CPU gets it for free, and would pay for the padding."""
    return device.type != "cpu" or torch.compiler.is_compiling()


def batch_values(device: torch.device) -> int:
    """Activations in a batch of predictions. On a CPU, what stays in the processor's cache runs fastest."""
    return 2**27 if device.type == "cuda" else 2**22
