"""Images of any origin in one form, and the way between their own numbers and bytes."""

from dataclasses import dataclass, field

import numpy as np

from deformer.errors import DeformerError

DEEP_NOTE = "16-bit values are modelled at 8 bits, with 65535 as white"


@dataclass
class Images:
    source: str
    names: list[str]  # A picture's path within its folder, or an image's index in its array.
    pixels: np.ndarray  # (images, 1 or 3 channels, height, width), as bytes.
    unknown: np.ndarray  # Of the same shape, or with one channel.
    splits: dict[str, np.ndarray] = field(default_factory=dict)  # Indices, where the source names splits.
    notes: list[str] = field(default_factory=list)

    def name(self, index: int) -> str:
        name = self.names[index]
        if name.isdigit():
            return f"image {name} of {self.source}"
        return self.source if self.source.endswith(name) else f"{self.source}/{name}"

    def first(self, where: np.ndarray) -> str | None:
        """The name of the first image with a True in `where`."""
        found = where.reshape(len(where), -1).any(1)
        return self.name(int(found.argmax())) if found.any() else None

    def coloured(self) -> np.ndarray:
        """Known pixels whose channels differ. Grey is often saved as RGB."""
        return (self.pixels[:, 1:] != self.pixels[:, :1]).any(1) & ~self.unknown.any(1)


def white_of(name: object, values: np.ndarray, levels: int = 256) -> int:
    """The number that stands for white. Whole numbers below `levels` are taken as a model's own."""
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    floats = values.dtype.kind == "f"
    if not low < -1e-3:  # NaN passes.
        if not floats and values.dtype.kind != "b" and (not high or (2 < levels < 256 and high < levels)):
            return levels - 1
        if not high > 1.001:
            return 1
        # Fractions that end a little above 1 are more likely to have overshot than to be very dark.
        if high < 255.5 and (not floats or high >= 128 or not (values % 1 > 0).any()):
            return levels - 1 if 2 < levels < 256 and high < levels else 255
        if values.dtype.kind == "u" and values.itemsize == 2:
            return 65535
    raise DeformerError(
        f"{name} has values from {low:g} to {high:g}: scale them to 0..1 or 0..255, with NaN where unknown"
    )


def to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    if values.dtype == np.uint8 and white == 255:
        return values
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    return np.nan_to_num(scaled, copy=False).round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def from_bytes(pixels: np.ndarray, white: int, dtype: np.dtype) -> np.ndarray:
    values = (pixels / 255 * white).clip(max=127 if dtype == np.int8 else white)
    return (values if dtype.kind == "f" and white == 1 else values.round()).astype(dtype)


def split_alpha(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bytes of (..., channels, height, width) to the colours, and where they are mostly transparent."""
    if planes.shape[-3] in (2, 4):
        return planes[..., :-1, :, :], planes[..., -1:, :, :] < 128
    return planes, np.zeros_like(planes[..., :1, :, :], bool)


def fill(planes: np.ndarray, white: int, pixels: np.ndarray, unknown: np.ndarray) -> None:
    """Write bytes into the unknown places of `planes`, in its own numbers, and make those places opaque."""
    colours = planes[..., :-1, :, :] if planes.shape[-3] in (2, 4) else planes
    np.copyto(colours, from_bytes(pixels, white, planes.dtype), where=unknown)
    if colours is not planes:
        np.copyto(planes[..., -1, :, :], planes.dtype.type(white), where=unknown.any(-3))
