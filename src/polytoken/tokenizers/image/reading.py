"""Any picture as a viewer shows it: upright, opaque, 8-bit RGB."""

import ctypes
import io
import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, UnidentifiedImageError
from torch import Tensor

from polytoken.files import read_bytes
from polytoken.tokenizers.image.arrays import channels_last, eight_bit
from polytoken.tokenizers.image.patches import Size

MAX_FILE_BYTES = 2**30
MAX_PIXELS = 160 * 10**6  # held in memory at once
MAX_JPEG_PIXELS = 260 * 10**6  # a JPEG is shrunk while it is decoded

# Not all that Pillow knows: for one, it reads EPS by running Ghostscript.
_FORMATS = ("PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF", "HEIF", "JPEG2000", "ICO", "TGA")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 240
_HEADER_LOCK = threading.Lock()


class Picture:
    """A decoded input. `scale_needed` of its size lets a JPEG be decoded no larger than it will be used."""

    def __init__(self, x: Any, scale_needed: Callable[[Size], float]) -> None:
        name = str(x) if isinstance(x, str | Path) else "the image"
        if isinstance(x, str | Path):
            x = read_bytes(Path(x), MAX_FILE_BYTES)
        if not isinstance(x, bytes | bytearray | memoryview | Image.Image | np.ndarray | Tensor):
            raise ValueError(f"expected a path, bytes, a Pillow image, an array or a tensor, not {type(x).__name__}")
        with _decoding():
            if isinstance(x, bytes | bytearray | memoryview):
                image, (width, height) = _open(bytes(x), name, scale_needed)
            else:
                image = x if isinstance(x, Image.Image) else _from_array(x)
                width, height = image.size
            _check_size(image.size, MAX_PIXELS)
            image.load()  # before the orientation is read: Pillow turns a TIFF as it loads it
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            self._image = _opaque(image)
        self._turn = _UPRIGHT.get(orientation)
        self._sideways = orientation in (5, 6, 7, 8)
        self.size: Size = (height, width) if self._sideways else (width, height)

    def resized(self, size: Size) -> np.ndarray:
        """Return the upright picture at `size`, [H, W, 3]."""
        stored = (size[1], size[0]) if self._sideways else size
        image = _rgb(self._image.resize(stored, Image.Resampling.BICUBIC, reducing_gap=3))
        return np.array(image if self._turn is None else image.transpose(self._turn))

    def middle(self, size: Size, short_side: int) -> tuple[np.ndarray, Size, Size]:
        """Scale the short side to `short_side` and return the middle `size`, as pretrained models were shown it.

        Also returns where that part begins, and the size of the scaled whole.
        """
        width, height = (int(short_side * side / min(self.size)) for side in self.size)
        left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
        image = _rgb(self._image if self._turn is None else self._image.transpose(self._turn))
        _check_size((width, height), MAX_PIXELS)
        scaled = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
        return scaled[top : top + size[1], left : left + size[0]].copy(), (left, top), (width, height)


@contextmanager
def _decoding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it starts below the size of real photos
        try:
            yield
        except UnidentifiedImageError as error:
            raise ValueError("not an image in a known format; save it as PNG or JPEG") from error
        except Image.DecompressionBombError as error:
            raise ValueError(f"the image is past the limit of {MAX_PIXELS // 10**6} megapixels") from error
        except MemoryError as error:
            raise ValueError("the image does not fit in memory") from error
        except (ValueError, Warning):
            raise
        except Exception as error:  # Pillow's parsers raise SyntaxError, struct.error, EOFError and more
            raise ValueError(f"damaged image ({error})") from error


def _open(data: bytes, name: str, scale_needed: Callable[[Size], float]) -> tuple[Image.Image, Size]:
    """Return the image, not yet decoded, and its full size."""
    image: Image.Image
    if data.startswith(b"\xff\xd8\xff"):
        image = _open_jpeg(data)
        size = image.size
        _check_size(size, MAX_JPEG_PIXELS)
        scale = scale_needed(size)
        image.draft(None, (math.ceil(size[0] * scale), math.ceil(size[1] * scale)))
        return image, size
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        image = _from_array(np.load(io.BytesIO(data), allow_pickle=False))
    else:
        _load_plug_ins()
        image = Image.open(io.BytesIO(data), formats=[known for known in _FORMATS if known in Image.OPEN])
        _check_size(image.size, MAX_PIXELS)
        if getattr(image, "is_animated", False):
            warnings.warn(f"{name} has several frames or pages; only the first is read", stacklevel=2)
    return image, image.size


def _open_jpeg(data: bytes) -> Image.Image:
    """Read the header past Pillow's limit, which a 200-megapixel phone photo exceeds. The caller applies our own."""
    with _HEADER_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@cache
def _load_plug_ins() -> None:
    Image.init()
    # A damaged TIFF raises, but Pillow's logger and libtiff would first print their own account of it.
    logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())
    with suppress(OSError, AttributeError):  # where libtiff is absent or linked statically
        ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)


def _check_size(size: Size, limit: int) -> None:
    if not 0 < size[0] * size[1] <= limit:
        raise ValueError(f"the image is {size[0]} x {size[1]}; the limits are 1 pixel and {limit // 10**6} megapixels")


def _from_array(array: np.ndarray | Tensor) -> Image.Image:
    pixels = channels_last(array)
    _check_size((pixels.shape[1], pixels.shape[0]), MAX_PIXELS)
    return Image.fromarray(eight_bit(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _opaque(image: Image.Image) -> Image.Image:
    """Return the image in an 8-bit mode that can be resampled, with no transparency."""
    if image.mode[0] in "IF":  # `convert` would clip these, not scale them
        levels = np.asarray(image)
        grey = Image.fromarray(eight_bit(levels))
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
        image = grey
    if image.has_transparency_data:
        return _flatten(image if image.mode in ("LA", "RGBA") else image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if image.mode == "1" else "RGB")


def _flatten(image: Image.Image) -> Image.Image:
    """Lay the image on white, or on black if it is a white drawing that would vanish."""
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image)
    if np.min(canvas.getextrema()) >= _NEARLY_WHITE and image.getchannel("A").getbbox():
        canvas.paste("black", (0, 0, *image.size))
        canvas.paste(image, mask=image)
    return canvas


def _rgb(image: Image.Image) -> Image.Image:
    # Ink amounts have no colour without their profile: the plain formula is far too bright.
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
            return transform.apply(image)
        except ImageCms.PyCMSError:
            warnings.warn("the image's colour profile is damaged and is not used", stacklevel=2)
    return image if image.mode == "RGB" else image.convert("RGB")
