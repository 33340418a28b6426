"""A model's examples side by side in one picture."""

import math

import numpy as np
from PIL import Image

from deformer.settings import ModelSpec


def to_pixels(x: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """Examples as bytes: (N, height, width), with a last axis of three if they have colour."""
    assert spec.levels is not None
    pixels = (x * (255 / (spec.levels - 1))).round().astype(np.uint8)
    return np.moveaxis(pixels, 1, -1) if pixels.ndim == 4 else pixels


def enlarge(tile: np.ndarray, times: int = 1) -> np.ndarray:
    """By nearest neighbour. Tiny images are first brought up to about MNIST's size."""
    zoom = times * max(32 // max(tile.shape[:2]), 1)
    return tile.repeat(zoom, axis=0).repeat(zoom, axis=1)


def grid(pixels: np.ndarray, columns: int) -> Image.Image:
    """Tiles row by row, with one white pixel between them and no outer border."""
    tiles = [Image.fromarray(enlarge(tile)) for tile in pixels]
    width, height = tiles[0].width + 1, tiles[0].height + 1
    size = columns * width - 1, math.ceil(len(tiles) / columns) * height - 1
    sheet = Image.new(tiles[0].mode, size, "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    return sheet
