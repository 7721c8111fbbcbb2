"""Moving a plan's arrays to the device, in sizes that repeat from batch to batch."""

import numpy as np
import torch
from torch import Tensor


def bucket(n: int) -> int:
    """Round a size up to one of four sizes an octave, each a multiple of 16.

    >>> [bucket(n) for n in (1, 100, 1000, 1025)]
    [16, 112, 1024, 1280]
    """
    step = max(16, 1 << max(0, int(n).bit_length() - 3))
    return max(1, -(-n // step)) * step


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Append rows of zeros until there are `rows`."""
    if rows == len(array):
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        # A copy from pageable memory may wait for the stream.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
