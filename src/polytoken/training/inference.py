"""Running a model over examples, with no gradients and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator

import torch

from polytoken.datasets.examples import Example, pack_examples
from polytoken.datasets.sampling import batches
from polytoken.models.model import Model, Output

# On a CPU, activations that stay in cache are worth more than fewer calls.
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 4096, 65536


@torch.no_grad()
def infer(
    model: Model, examples: Iterable[Example], samples: Callable[[Example], list[Example]] = lambda example: [example]
) -> Iterator[tuple[list[Example], Output]]:
    """Yield each batch with the model's output for its examples' `samples`, in order."""
    model.eval()
    most = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _ACCELERATOR_BATCH_TOKENS
    for batch in batches(examples, len, most, most):
        yield batch, model(pack_examples([s for example in batch for s in samples(example)], model.config.shared_frame))
