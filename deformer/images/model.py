"""A model of images that also takes pictures and files, and arrays as people keep them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from deformer.errors import DeformerError
from deformer.fitting import save_fitted
from deformer.images.arrays import ArrayImages
from deformer.images.pictures import Picture, PictureImages
from deformer.images.reading import add_mask, read_images
from deformer.images.values import Images, to_bytes
from deformer.inference import Predictor
from deformer.models import Model

CHUNK_VALUES = 2**23  # Scored at a time: as floats, with their orders, images take many times their bytes.


class ImageModel(Predictor):
    """`images` is a path, an array, or one or more of Pillow's images.

    The methods of `Predictor` take arrays in the model's own levels and shape, as `values` returns them.
    """

    def __init__(self, model: Model, results: dict[str, Any] | None = None) -> None:
        super().__init__(model)
        assert model.spec.levels is not None
        self.levels, self.results = model.spec.levels, results or {}

    def bits_per_dim(self, images: Any, orders: int = 1) -> np.ndarray:
        """For each image, the bits that a known value costs: its mean over that many published orders."""
        if orders < 1:
            raise DeformerError(f"the number of orders is at least 1; got {orders}")
        found = self.read(images)
        if name := found.first(np.all(found.unknown, (1, 2, 3))):
            raise DeformerError(f"{name} has no known pixel to score")
        self._check(found)
        bits, step = [], max(CHUNK_VALUES // self.model.n_cells, 1)
        for start in range(0, len(found.names), step):
            x = self._values(found, slice(start, start + step))
            nats = -self.log_probs_by_order(x, orders).double().mean(0)
            bits.append(nats / x.isfinite().flatten(1).sum(1) / math.log(2))
        return torch.cat(bits).numpy()

    def inpaint(
        self, images: Any, mask: Any = None, *, draws: int | None = None, seed: int | None = None
    ) -> Any:
        """Fill what is white in `mask`, transparent or NaN with its median. All else stays as it is.

        An array comes back in its own type and layout, a picture or its file as one of Pillow's images, and a
        list or a folder as a list. With `draws`, the result is a list of that many drawn completions.
        """
        found = self.read(images, mask)
        filled = self.impute(self.values(found), draws=draws, seed=seed).numpy()
        results: list[Any] = [
            found.filled(self._pixels(each)) for each in ([filled] if draws is None else filled)
        ]
        one_file = isinstance(images, str | Path) and not Path(images).expanduser().is_dir()
        if isinstance(found, PictureImages) and (one_file or isinstance(images, Image.Image)):
            results = [each[0] for each in results]
        return results[0] if draws is None else results

    def pictures(self, x: Any) -> list[Image.Image]:
        """Values in the model's levels, such as those that `sample` draws, as Pillow's images."""
        return [Picture(planes, 255).image() for planes in self._pixels(np.asarray(x))]

    def values(self, images: Any, mask: Any = None) -> torch.Tensor:
        """In the model's levels and shape, with NaN where unknown."""
        found = self.read(images, mask)
        self._check(found)
        return self._values(found, slice(None))

    def read(self, images: Any, mask: Any = None, array: str | None = None) -> ArrayImages | PictureImages:
        found = read_images(images, array, self.spec.shape, self.levels)
        if mask is not None:
            add_mask(found, mask)
        return found

    def reads_as_images(self, data: Path | None) -> bool:
        """A benchmark's test split and its .npy files keep the benchmark's protocol and units."""
        return self.spec.own_images or (data is not None and data.suffix.lower() != ".npy")

    def save(self, folder: str | Path) -> None:
        """For `deformer.load` and the commands. This replaces only a model that was saved in the same way."""
        save_fitted(Path(folder).expanduser(), self.model, self.spec)

    def _check(self, images: Images) -> None:
        if len(self.spec.shape) == 2 and (name := images.first(images.coloured())):
            raise DeformerError(f"{name} is in colour, and the model's images are not: convert it to grey")
        if self.levels == 2 and (name := images.first((images.pixels % 255 > 0) & ~images.unknown)):
            raise DeformerError(f"{name} has shades of grey, and the model's images are black and white")

    def _values(self, images: Images, rows: slice) -> torch.Tensor:
        channels = math.prod(self.spec.shape[:-2])
        values = np.multiply(images.pixels[rows], (self.levels - 1) / 255, dtype=np.float32).round()
        np.copyto(values, np.nan, where=images.unknown[rows])
        if values.shape[1] > channels:  # Grey, saved as RGB.
            values = np.fmax.reduce(values, axis=1, keepdims=True)
        return torch.from_numpy(values).expand(-1, channels, -1, -1).reshape(-1, *self.spec.shape)

    def _pixels(self, x: np.ndarray) -> np.ndarray:
        return to_bytes(x, self.levels - 1).reshape(-1, *(1, *self.spec.shape)[-3:])
