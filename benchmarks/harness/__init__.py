"""What a suite is written with. A suite is a package under `benchmarks/` whose `suite.py` defines `SUITE`."""

from benchmarks.harness.meter import Measurement, Meter
from benchmarks.harness.plan import Contender, Job, Row, Suite, Target

__all__ = ["Contender", "Job", "Measurement", "Meter", "Row", "Suite", "Target"]
