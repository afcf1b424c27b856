"""Whether the game's observations look like those of training. docs/reference/validate.md has the rules."""

from bridge.checks.observations.compare import SensorComparison, check_observations, compare_observations
from bridge.checks.observations.metadata import TrainingSensor, read_training, write_training

__all__ = [
    "SensorComparison",
    "TrainingSensor",
    "check_observations",
    "compare_observations",
    "read_training",
    "write_training",
]
