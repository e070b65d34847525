from .job import SweepOutcome as SweepOutcome
from .job import sweep as sweep
