"""What `fit` may do with whatever is already in its output folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from polytoken.run.arguments import checked
from polytoken.run.storage import MANIFEST, REPORT, check_destination
from polytoken.training.checkpoints import Checkpoint, read_header

_SECONDS_WORTH_KEEPING = 60  # a false start is simply begun again


@dataclass(frozen=True)
class Destination:
    """Making one refuses, before any work is done, a folder whose contents would be lost unasked."""

    folder: Path | None
    overwrite: bool
    resume: bool

    def __post_init__(self) -> None:
        resume = checked("resume", self.resume, bool)
        if self.folder is None:
            if resume:
                raise ValueError("resume needs out, the folder of the run to continue")
            return
        unfinished = None if self.overwrite and not resume else read_header(self.folder)
        # A kill while the finished run was being saved leaves some of its files beside the checkpoint.
        check_destination(self.folder, self.overwrite or (resume and (bool(unfinished) or self._has_run())))
        if unfinished and not resume and unfinished["seconds"] >= _SECONDS_WORTH_KEEPING:
            raise FileExistsError(f"{self.folder} holds an unfinished run; ask to resume it or to overwrite it")

    def is_finished(self, fingerprint: str | None) -> bool:
        """Return whether there is nothing to resume because this very run is complete."""
        if self.folder is None or not self.resume or read_header(self.folder) or not self._has_run():
            return False
        same = json.loads((self.folder / REPORT).read_bytes()).get("fingerprint") == fingerprint
        if not same and not self.overwrite:
            raise FileExistsError(f"{self.folder} holds a finished run of other data or settings; ask to overwrite it")
        return same

    def checkpoint(self, fingerprint: str | None) -> Checkpoint | None:
        """Return where to save progress, emptied unless the run is to be resumed."""
        if self.folder is None or fingerprint is None:
            return None
        checkpoint = Checkpoint(self.folder, fingerprint)
        if not self.resume:
            checkpoint.remove()
        return checkpoint

    def _has_run(self) -> bool:
        return self.folder is not None and (self.folder / MANIFEST).is_file()
