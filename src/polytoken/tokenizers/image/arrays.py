"""Arrays of any usual layout and range, as 8-bit pixels."""

import numpy as np
import torch
from torch import Tensor

_CHANNELS = (1, 2, 3, 4)  # grey, grey and alpha, RGB, RGBA
_INTEGER_PEAKS = (2**8 - 1, 2**12 - 1, 2**16 - 1)
_OVERSHOOT = 0.01  # past 0 and 1, as rounding and resampling leave it


def channels_last(pixels: np.ndarray | Tensor) -> np.ndarray:
    """Return [H, W, C]. Where either end could be the channels, an array's are last and a tensor's first."""
    shape = list(pixels.shape)
    first, last = (len(shape) == 3 and shape[axis] in _CHANNELS for axis in (0, -1))
    if 0 in shape or not (len(shape) == 2 or first or last):
        raise ValueError(f"expected one image as [H, W], [H, W, C] or [C, H, W] with 1 to 4 channels, not {shape}")
    if isinstance(pixels, Tensor):
        if first and shape[-1] == 3:
            raise ValueError(f"either end of a {shape} tensor could be its channels; pass an [H, W, C] NumPy array")
        last = last and not first
        pixels = (pixels.float() if pixels.dtype == torch.bfloat16 else pixels).numpy(force=True)
    return np.atleast_3d(pixels) if last or len(shape) == 2 else pixels.transpose(1, 2, 0)


def eight_bit(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    scaled = np.multiply(pixels, 255 / _white_level(pixels), dtype=np.float32)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _white_level(pixels: np.ndarray) -> int:
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"pixels must be numbers, not {pixels.dtype}")
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("some pixels are NaN or infinite")
    if pixels.dtype.kind in "bf" and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    # Cameras and scanners store 12 bits in 16 without saying so, and would come out nearly black.
    if low >= 0 and high <= _INTEGER_PEAKS[-1] and (pixels.dtype.kind != "f" or (pixels == pixels.round()).all()):
        return next(peak for peak in _INTEGER_PEAKS if high <= peak)
    raise ValueError(
        f"pixels run from {low:g} to {high:g}, so black and white are unknown; "
        "scale them to floats from 0 to 1 or whole numbers from 0 to 255"
    )
