"""Moving a plan's arrays to the device, in sizes that repeat from batch to batch."""

import numpy as np
import torch
from torch import Tensor


def bucket(n: int) -> int:
    """Round a token count up to one of four sizes an octave, each a multiple of 16.

    >>> [bucket(n) for n in (1, 100, 1000, 1025)]
    [16, 112, 1024, 1280]
    """
    step = max(16, 1 << max(0, int(n).bit_length() - 3))
    return max(1, -(-n // step)) * step


def capacity(n: int, padded: bool) -> int:
    """The length of a plan's array of `n` entries. Spare entries cost little, so one size an octave will do."""
    return max(16, 1 << max(0, int(n) - 1).bit_length()) if padded else int(n)


def pad(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Append zeros along an axis until it has this length."""
    if length == array.shape[axis]:
        return array
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda" and array.size:
        # A copy from pageable memory may wait for the stream.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
