import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

# Triton reads this when a kernel is defined, so it is set before any test imports one.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    """The folder of real and awkward files that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "awkward").is_dir():
        pytest.skip("needs the data folder ../shared")
    return folder
