"""Training curves for TensorBoard."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

FOLDER_NAME = "tensorboard"


@dataclass(frozen=True)
class Log:
    folder: Path

    def write(self, step: int, losses: Sequence[float], scores: Mapping[str, Mapping[str, float]]) -> None:
        """Add the losses of the steps up to `step`, and the validation scores there."""
        if not find_spec("tensorboard"):  # training itself needs only PyTorch and NumPy
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        points = [(at, "loss", loss) for at, loss in enumerate(losses, step - len(losses) + 1)]
        points += [(step, f"valid/{name}/{k}", v) for name, metrics in scores.items() for k, v in metrics.items()]
        self.folder.mkdir(parents=True, exist_ok=True)
        # `SummaryWriter` would name the host in a folder that may be shared, and repeat steps after a resume.
        with (self.folder / f"events.out.tfevents.{step:012}").open("wb") as stream:
            records = RecordWriter(stream)
            for at, tag, value in points:
                summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
                records.write(Event(wall_time=time.time(), step=at, summary=summary).SerializeToString())


def remove_logs(folder: Path) -> None:
    for path in (folder / FOLDER_NAME).rglob("events.out.tfevents." + "[0-9]" * 12):
        path.unlink()
