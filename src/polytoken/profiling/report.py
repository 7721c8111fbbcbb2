"""What a profile found, and its table."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

from polytoken.profiling.operations import NORM
from polytoken.profiling.plotting import save_plot


@dataclass(frozen=True)
class Operation:
    """All calls of one operation in a step, forward and backward."""

    name: str
    seconds: float  # measured
    flops: float  # counted
    bytes: float  # counted: the least that must be read and written

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes


@dataclass(frozen=True, kw_only=True)
class Profile:
    subject: str
    device: str
    bandwidth: float  # bytes a second, of a large copy
    matrix_rate: float  # FLOP/s, of a large product
    step_seconds: float  # the whole step, as training runs it
    planning_seconds: float  # packing the batch and planning attention, on the host
    operations: tuple[Operation, ...]
    unfused_norm: Operation  # the norm as PyTorch's own add, RMSNorm and cast

    @property
    def ridge(self) -> float:
        """The intensity below which memory, and not arithmetic, sets the least time."""
        return self.matrix_rate / self.bandwidth

    @property
    def norm(self) -> Operation:
        return next(operation for operation in self.operations if operation.name == NORM)

    def share(self, operation: Operation, quantity: str) -> float:
        """Return an operation's part of all operations' "seconds", "flops" or "bytes"."""
        return getattr(operation, quantity) / sum(getattr(other, quantity) for other in self.operations)

    def distance(self, operation: Operation) -> float:
        """Return how many times longer an operation took than the roofline allows."""
        return operation.seconds / max(operation.flops / self.matrix_rate, operation.bytes / self.bandwidth)

    def plot(self, path: str | os.PathLike[str]) -> None:
        save_plot(self, Path(path))

    def __str__(self) -> str:
        limits = (
            f"{self.device}: copies {self.bandwidth / 1e9:,.1f} GB/s and multiplies {self.matrix_rate / 1e9:,.0f} "
            f"GFLOP/s, so memory limits whatever does under {self.ridge:.1f} FLOPs a byte."
        )
        heading = f"A training step of {self.subject}"
        return "\n\n".join([_wrap(limits), heading, self._table(), _wrap(self._totals()), _wrap(self._fusion())])

    def _table(self) -> str:
        rows = [["operation", "ms", "time", "FLOPs", "bytes", "FLOPs/byte", "limit", "from roofline"]]
        for operation in self.operations:
            rows.append(
                [
                    operation.name,
                    f"{operation.seconds * 1e3:.2f}",
                    f"{self.share(operation, 'seconds'):.1%}",
                    f"{self.share(operation, 'flops'):.2%}",
                    f"{self.share(operation, 'bytes'):.1%}",
                    f"{operation.intensity:.2f}",
                    "memory" if operation.intensity < self.ridge else "matrix",
                    f"{self.distance(operation):.1f}x",
                ]
            )
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)

    def _totals(self) -> str:
        seconds, flops = (sum(getattr(one, name) for one in self.operations) for name in ("seconds", "flops"))
        return (
            f"Timed one by one, these take {seconds * 1e3:.1f} ms, and packing and planning "
            f"{self.planning_seconds * 1e3:.1f} ms. The whole step takes {self.step_seconds * 1e3:.1f} ms, which is "
            f"{flops / self.step_seconds / self.matrix_rate:.0%} of the matrix rate."
        )

    def _fusion(self) -> str:
        norm, saved = self.norm, self.unfused_norm.seconds - self.norm.seconds
        return (
            f"The norm has {self.share(norm, 'flops'):.2%} of the FLOPs and takes {self.share(norm, 'seconds'):.1%} of "
            f"the time, because it moves {self.share(norm, 'bytes'):.1%} of the bytes. As a separate add, norm and "
            f"cast it takes {self.unfused_norm.seconds * 1e3:.2f} ms, not {norm.seconds * 1e3:.2f}: fusion "
            f"{'wins back' if saved >= 0 else 'loses'} {abs(saved) * 1e3:.2f} ms, or "
            f"{abs(saved) / self.step_seconds:.1%} of the step."
        )


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100)
