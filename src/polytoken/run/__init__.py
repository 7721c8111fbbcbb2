"""`fit`, `load` and `Run`."""

from polytoken.run.fitting import fit, fit_joint
from polytoken.run.generation import VerificationError
from polytoken.run.run import Run, load

__all__ = ["Run", "VerificationError", "fit", "fit_joint", "load"]
