"""Where a training step's time goes, measured against the limits of the device at hand."""

from polytoken.profiling.measuring import profile
from polytoken.profiling.report import Operation, Profile

__all__ = ["Operation", "Profile", "profile"]
