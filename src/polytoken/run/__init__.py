"""`fit`, `load` and `Run`."""

from polytoken.run.fitting import fit
from polytoken.run.run import Run, load

__all__ = ["Run", "fit", "load"]
