"""What training may do with whatever is already in its output folder, and what it writes there."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from polytoken.progress import Reporter
from polytoken.run.arguments import checked
from polytoken.run.run import Run
from polytoken.run.storage import MANIFEST, REPORT, check_destination
from polytoken.training import logs
from polytoken.training.checkpoints import Checkpoint, remove_checkpoints, seconds_trained
from polytoken.training.distribution import Team

_SECONDS_WORTH_KEEPING = 60  # a false start is simply begun again


@dataclass(frozen=True)
class Destination:
    """Making one refuses, before any work is done, a folder whose contents would be lost unasked."""

    folder: Path | None
    names: Sequence[str]  # of the runs' own folders inside it; one empty name for a single run
    overwrite: bool
    resume: bool
    team: Team

    def __post_init__(self) -> None:
        resume = checked("resume", self.resume, bool)
        if self.folder is None:
            if resume:
                raise ValueError("resume needs out, the folder of the run to continue")
            return
        unfinished = None if self.overwrite and not resume else seconds_trained(self.folder)
        for folder in map(self.folder_of, self.names):
            # A kill while the finished run was being saved leaves some of its files beside the checkpoint.
            continued = resume and (unfinished is not None or (folder / MANIFEST).is_file())
            check_destination(folder, self.overwrite or continued)
        joint = (self.folder / logs.FOLDER_NAME).is_dir() and any(self.folder.glob(f"*/{MANIFEST}"))
        single = (self.folder / MANIFEST).is_file()
        if (joint and not single and unfinished is None) if "" in self.names else single:
            raise FileExistsError(f"{self.folder} holds a finished run of another kind; choose another folder")
        if unfinished is not None and not resume and unfinished >= _SECONDS_WORTH_KEEPING:
            raise FileExistsError(f"{self.folder} holds an unfinished run; ask to resume it or to overwrite it")

    def folder_of(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / name

    def begin(self, fingerprint: str | None) -> bool:
        """Clear what is not to be resumed, and return whether this very run is already complete."""
        finished = self._is_finished(fingerprint)
        if len(set(self.team.gather(fingerprint))) > 1:
            raise ValueError("the processes have different data or settings; give each the same, in the same order")
        if self.folder is not None and self.team.leads and not finished:
            if not self.resume:
                remove_checkpoints(self.folder)
            if seconds_trained(self.folder) is None:
                logs.remove_logs(self.folder)
        self.team.wait()
        return finished

    def progress(self, fingerprint: str | None, member: int) -> tuple[Checkpoint | None, logs.Log | None]:
        """Return where one model of an ensemble keeps its checkpoint and its curves."""
        if self.folder is None or fingerprint is None:
            return None, None
        curves = self.folder / logs.FOLDER_NAME / (f"model-{member}" if member else "")
        return Checkpoint(self.folder, fingerprint, member), logs.Log(curves)

    def finish(self, runs: Mapping[str, Run], describe: Callable[[str], None], reporter: Reporter) -> None:
        """Save the runs, and only when all are safe `describe` each by its name."""
        if self.folder is not None and self.team.leads:
            for name, run in runs.items():
                run.save(self.folder_of(name), overwrite=self.overwrite or self.resume)
                reporter.say(f"Saved to {self.folder_of(name)}")
            remove_checkpoints(self.folder)
            for name in runs:
                describe(name)
        self.team.wait()  # the user's script may go on to load the run

    def _is_finished(self, fingerprint: str | None) -> bool:
        if self.folder is None or not self.resume or seconds_trained(self.folder) is not None:
            return False
        held = [folder for folder in map(self.folder_of, self.names) if (folder / MANIFEST).is_file()]
        same = [json.loads((folder / REPORT).read_bytes()).get("fingerprint") == fingerprint for folder in held]
        if not all(same) and not self.overwrite:
            raise FileExistsError(f"{self.folder} holds a finished run of other data or settings; ask to overwrite it")
        return sum(same) == len(self.names)
