import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import polytoken as pt

# Triton reads this when a kernel is defined, so it is set before any test imports one.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POLYTOKEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real and awkward files that may lie beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "awkward").is_dir():
        pytest.skip("needs the data folder ../shared")
    return folder


@pytest.fixture(scope="session")
def samples():
    """A few inputs of each domain that a model reads by default."""
    rng = np.random.default_rng(0)
    return {
        "text": ["one model for all", "你好，世界", "x"],
        "code": ["def f(x):\n    return x + 1\n", "import os\nprint(os.sep)\n", ""],
        "image": [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in ((32, 128), (64, 64), (5, 5))],
        "points": [rng.normal(size=(count, 3)) for count in (300, 40, 1)],
        "molecule": ["CC(=O)Oc1ccccc1C(=O)O", "[Na+].[Cl-]", "C"],
    }


@pytest.fixture
def scrambled():
    """Make a small model whose every weight is far from its start, so that no zero hides a fault."""

    def make(*domains, **options):
        torch.manual_seed(0)
        chosen = domains[0] if domains and isinstance(domains[0], dict) else list(domains)
        model = pt.create_model("tiny", *[chosen] * bool(chosen), **{"depth": 2, "width": 32, "heads": 2} | options)
        with torch.no_grad():
            for weight in model.parameters():
                weight += 0.2 * torch.randn_like(weight)
        return model.eval()

    return make
