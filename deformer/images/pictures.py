"""Images in picture files, or open in Pillow."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from deformer.errors import DeformerError
from deformer.files import CHECKPOINT, METRICS
from deformer.images.formats import LOSSLESS, PICTURES, Size, check_size, check_total, describe, split_names
from deformer.images.values import DEEP_NOTE, Images, fill, split_alpha, to_bytes, white_of

KEPT = ("icc_profile", "dpi")


@dataclass
class Picture:
    planes: np.ndarray  # (channels, height, width), upright and in its own numbers. Alpha comes last.
    white: int
    info: dict[str, Any] = field(default_factory=dict)
    exact: bool = True  # Pillow drops the low byte of 16-bit colour, and converts CMYK with loss.

    def image(self) -> Image.Image:
        image = Image.fromarray(self.planes[0] if len(self.planes) == 1 else np.moveaxis(self.planes, 0, -1))
        image.info.update(self.info.items())
        return image

    def filled(self, name: str, pixels: np.ndarray, unknown: np.ndarray) -> Image.Image:
        """In its own depth and channels, unless the fills need more."""
        planes, white, info = self.planes.copy(), self.white, self.info
        if planes.dtype == bool and not np.isin(pixels, (0, 255)).all():
            planes, white = to_bytes(planes, 1), 255
        if len(pixels) > len(planes) and unknown.any():
            planes = to_bytes(planes, 1) if planes.dtype == bool else planes
            planes, info = planes[[0, 0, 0, *range(1, len(planes))]], {}
            white = 255 if planes.dtype == np.uint8 else white
        if not self.exact or (len(planes) > 1 and planes.dtype != np.uint8):
            raise DeformerError(
                f"{name} would be CMYK or have more than 8 bits of colour, so its known pixels could not be "
                "written back exactly: save it as an 8-bit PNG"
            )
        if unknown.any():
            fill(planes, white, pixels, unknown[:1])
        return Picture(planes, white, info).image()


@dataclass(kw_only=True)
class PictureImages(Images):
    originals: list[Picture] = field(repr=False)

    def filled(self, pixels: np.ndarray) -> list[Image.Image]:
        return [
            picture.filled(self.name(index), pixels[index], self.unknown[index])
            for index, picture in enumerate(self.originals)
        ]


def decode(name: object, image: Image.Image) -> Picture:
    # Only the decoder's arguments show the depth in the file. BMP's 16 bits are those of a whole pixel.
    deep = image.format != "BMP" and any(
        re.search(";16|65535", str(t[3])) for t in getattr(image, "tile", ())
    )
    info = {key: image.info[key] for key in KEPT if image.info.get(key)}
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        values = np.asarray(image)
        return Picture(values[None], white_of(name, values), info)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > 65535:
            raise DeformerError(f"{name} has values beyond 16 bits: scale them to 0..255")
        return Picture(values.astype(np.uint16)[None], 65535, info)
    if image.mode == "1" and not image.has_transparency_data:
        return Picture(np.asarray(image.convert("L"))[None] > 0, 1, info)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    planes = np.moveaxis(np.atleast_3d(np.asarray(image.convert(mode))), -1, 0)
    return Picture(planes, 255, info, not deep and image.mode not in ("CMYK", "LAB"))


def from_pictures(
    source: str, names: list[str], pictures: Sequence[Picture], size: Size | None
) -> PictureImages:
    sizes = [(picture.planes.shape[1], picture.planes.shape[2]) for picture in pictures]
    usual = size or Counter(sizes).most_common(1)[0][0]
    channels = 3 if any(len(picture.planes) > 2 for picture in pictures) else 1
    pixels, unknown = (
        np.empty((len(names), channels, *usual), np.uint8),
        np.empty((len(names), 1, *usual), bool),
    )
    images = PictureImages(source, names, pixels, unknown, originals=list(pictures))
    for index, picture in enumerate(pictures):
        check_size(images.name(index), sizes[index], size)
        check_size(images.name(index), sizes[index], usual, "the other images")
        pixels[index], unknown[index] = split_alpha(to_bytes(picture.planes, picture.white))
        if picture.planes.dtype.kind == "f":
            unknown[index] = np.isnan(picture.planes)
    if any(picture.white == 65535 for picture in pictures):
        images.notes.append(DEEP_NOTE)
    return images


def read_pictures(path: Path, size: Size | None) -> PictureImages:
    """One file, or all in a folder and below it, in the order of their names."""
    if not path.is_dir():
        return from_pictures(str(path), [path.name], [_read(path, size)], size)
    files = sorted(file.relative_to(path).as_posix() for file in files_in(path))
    names = [name for name in files if Path(name).suffix.lower() in PICTURES]
    if not names:
        raise DeformerError(f"there are no pictures in the folder {path}: looked for {' '.join(PICTURES)}")
    first = _read(path / names[0], size)
    check_total(path, len(names) * first.planes[:3].size)
    images = from_pictures(str(path), names, [first, *(_read(path / name, size) for name in names[1:])], size)
    if others := sorted(set(files) - set(names)):
        images.notes.append(
            f"{len(others):,} file(s) in {path} are left out as not pictures, such as {others[0]}"
        )
    tops = np.array([name.split("/")[0] if "/" in name else "" for name in names])
    images.splits = {
        split: np.flatnonzero(tops == top) for split, top in split_names(set(tops.tolist())).items()
    }
    return images


def files_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Through links too, but not in circles. Hidden names are left out, and so are a job's figures."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        names = {each.name for each in path.glob("[!.]*")}
        for name in () if above and {CHECKPOINT, METRICS} <= names else names:
            yield from files_in(path / name, (*above, real))


def _read(path: Path, size: Size | None) -> Picture:
    with (
        path.open("rb") as file,
        _faults(path),
        Image.open(file, formats=list(set(PICTURES.values()))) as image,
    ):
        # Before decoding. EXIF may yet turn the picture on its side.
        if not size or sorted(image.size) != sorted(size):
            check_size(path, (image.height, image.width), size)
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # A camera's previews are no frames.
            raise DeformerError(
                f"{path} holds several frames of {describe(image.size[::-1])}: save each as a file"
            )
        return decode(path, image)


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of vast sizes, which are refused, and odd metadata.
            yield
    except DeformerError:
        raise
    except Image.UnidentifiedImageError:
        raise DeformerError(f"{path} cannot be read: it is not a picture in a known format") from None
    except Exception as error:  # A cut or garbled file fails in many ways inside Pillow.
        raise DeformerError(f"{path} cannot be read: {error}") from None


def check_lossless(path: Path) -> None:
    if path.suffix.lower() not in LOSSLESS:
        raise DeformerError(f"{path}: -o must name a file that keeps pixels exactly: {' '.join(LOSSLESS)}")


def encode(image: Image.Image, path: Path) -> bytes:
    """In the format that the path's suffix names, if that holds this picture exactly."""
    file, name = io.BytesIO(), PICTURES[path.suffix.lower()]
    options: dict[str, Any] = {"lossless": True, "exact": True} if name == "WEBP" else {}
    options |= {key: image.info[key] for key in KEPT if key in image.info}
    with suppress(OSError, ValueError):  # Pillow's ways to refuse a mode.
        image.save(file, name, **options)
        with Image.open(file) as written:
            if np.array_equal(np.asarray(written.convert(image.mode)), np.asarray(image)):
                return file.getvalue()
    raise DeformerError(
        f"{path}: {name} cannot hold a picture of mode {image.mode} exactly; choose .png or .tif"
    )
