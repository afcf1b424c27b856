"""Play a model in a Unity player and score it. See docs/reference/validate.md."""

from bridge.validate.job import run_validation, validate
from bridge.validate.many import validate_many
from bridge.validate.result import ValidationResult

__all__ = ["ValidationResult", "run_validation", "validate", "validate_many"]
