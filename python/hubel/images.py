"""Image files and arrays, as the 8-bit pixels that the engine takes."""

import colorsys
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from hubel._arrays import is_16_bit

Pixels = NDArray[np.uint8]
# The label of each (red, green, blue).
Colours = Mapping[tuple[int, ...], int]


def read_image(path: str | os.PathLike[str]) -> Pixels:
    """An image file as upright grey (H, W, 1) or colour (H, W, 3) pixels."""
    with open(path, "rb") as file:
        return decode_image(file, path)


def decode_image(file: IO[bytes], name: str | os.PathLike[str]) -> Pixels:
    return _decode(file, name, _pixels)


def read_shape(path: str | os.PathLike[str]) -> tuple[int, int, int]:
    """The shape that `read_image` will give, from the file's header alone."""

    def shape(image: Image.Image) -> tuple[int, int, int]:
        # PNG's own `getexif` would decode the pixels.
        is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if is_turned else image.size[::-1]
        return height, width, 1 if _is_grey(image) else 3

    with open(path, "rb") as file:
        return _decode(file, path, shape)


def decode_mask(file: IO[bytes], name: str | os.PathLike[str], colours: Colours | None = None) -> Pixels:
    return _decode(file, name, lambda image: mask_labels(image, colours))


def require_same_size(mask: Pixels, image: Pixels, name: str) -> Pixels:
    if mask.shape != image.shape[:2]:
        raise ValueError(f"'{name}' is {mask.shape}, but its image is {image.shape[:2]}")
    return mask


def resize_mask(mask: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    image = Image.fromarray(mask.astype(np.int32) if mask.dtype == np.int64 else mask)
    return np.asarray(image.resize(size[::-1], Image.Resampling.NEAREST), mask.dtype)


def _colour_of(label: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep neighbouring labels' hues apart.
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.7, 0.9 - label // 5 % 3 * 0.25))


def palette(classes: int) -> Pixels:
    """Each class's (red, green, blue), and then white for void."""
    return np.array([*map(_colour_of, range(classes)), (255, 255, 255)], np.uint8)


def mask_image(labels: NDArray[Any]) -> Image.Image:
    """(H, W) labels as an image whose values are those labels: with a palette if they fit one, or else 16-bit grey."""
    if labels.max() > 255:
        return Image.fromarray(labels.astype(np.uint16))
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(palette(256)[:256].tobytes())
    return image


def _decode[Result](file: IO[bytes], name: str | os.PathLike[str], convert: Callable[[Image.Image], Result]) -> Result:
    try:
        return convert(Image.open(file))
    except UnidentifiedImageError:
        raise ValueError(f"'{os.fspath(name)}' is not an image in a format that Pillow reads") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image '{os.fspath(name)}': {error}") from error


def _look_up(image: Image.Image, colours: Colours) -> Pixels:
    places = np.array([1 << 16, 1 << 8, 1], np.int32)
    known = sorted(colours)
    pixels = np.asarray(image.convert("RGB"))
    codes, found = np.array(known) @ places, pixels @ places
    at = np.searchsorted(codes, found).clip(max=len(known) - 1)
    if (strange := pixels[codes[at] != found]).size:
        raise ValueError(f"the colour {tuple(strange[0].tolist())} is not in classes.csv")
    labels: Pixels = np.array([colours[colour] for colour in known], np.uint8)[at]
    return labels


def mask_labels(image: Image.Image, colours: Colours | None = None) -> Pixels:
    """A mask's (H, W) labels: by a table of colours, or else its grey values or palette indices, never scaled."""
    if image.format in ("JPEG", "MPO"):
        raise ValueError("JPEG changes a mask's labels; save masks as PNG")
    image = ImageOps.exif_transpose(image) or image
    if colours:
        return _look_up(image, colours)
    values = np.atleast_3d(np.asarray(image))
    if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
        raise ValueError("a colour mask needs a table: a classes.csv beside the masks' folder, with rows of name,r,g,b")
    if image.mode == "F" or values.min() < 0 or values[..., 0].max() > 255:
        raise ValueError("a mask's labels must be integers from 0 to 255")
    return values[..., 0].astype(np.uint8)


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith("I")


def _pixels(image: Image.Image) -> Pixels:
    image = ImageOps.exif_transpose(image) or image
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if image.mode.startswith("I"):
        return from_16_bits(np.asarray(image))[..., None]
    if _is_grey(image):
        return np.asarray(image.convert("L"))[..., None]
    return np.asarray(image.convert("RGBA" if image.mode in ("P", "PA") else "RGB"))[..., :3]


def from_16_bits(values: NDArray[Any]) -> Pixels:
    if values.size and (values.min() < 0 or values.max() > 65535):
        raise ValueError("its pixels go past 16 bits, so their range is unknown")
    return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)


def _split_array(array: NDArray[Any], channels: int) -> Iterator[Pixels]:
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise TypeError(f"expected 8-bit or 16-bit pixels, got {array.dtype.name}; call the model itself on floats")
    if array.ndim not in (2, 3, 4):
        raise ValueError(f"expected an image or a batch of images, got shape {array.shape}")
    pixels = from_16_bits(array) if is_16_bit(array) else array
    counts = (1, 2, 3, 4, channels)
    if pixels.ndim == 2:
        yield pixels[..., None]
    elif pixels.ndim == 4:
        if pixels.shape[3] not in counts and pixels.shape[1] in counts:
            pixels = pixels.transpose(0, 2, 3, 1)
        yield from pixels
    elif pixels.shape[2] in counts:
        yield pixels
    elif pixels.shape[0] == channels:
        yield pixels.transpose(1, 2, 0)
    else:
        yield from pixels[..., None]


def as_arrays(images: Any, channels: int) -> Iterator[Pixels]:
    """Each image in a path, a Pillow image, an array or a list of those, as contiguous (H, W, C) pixels.

    Arrays may have their channels last or first, and grey ones may have none.
    """
    if isinstance(images, str | os.PathLike):
        found: Iterable[Pixels] = [read_image(images)]
    elif isinstance(images, Image.Image):
        found = [_pixels(images)]
    elif hasattr(images, "__array__"):
        found = _split_array(np.asarray(images), channels)
    elif isinstance(images, Iterable) and not isinstance(images, bytes):
        found = (pixels for item in images for pixels in as_arrays(item, channels))
    else:
        raise TypeError(f"expected paths, Pillow images or arrays, got {type(images).__name__}")
    return map(np.ascontiguousarray, found)
