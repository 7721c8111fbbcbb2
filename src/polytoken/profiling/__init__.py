"""Where a training step's time goes, measured against the limits of the device at hand; and its shapes."""

from polytoken.profiling.measuring import profile
from polytoken.profiling.report import Operation, Profile
from polytoken.profiling.tracing import Trace, trace

__all__ = ["Operation", "Profile", "Trace", "profile", "trace"]
