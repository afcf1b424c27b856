"""Play a model in a Unity player and score it. See docs/validate.md."""

from bridge.validate.job import validate
from bridge.validate.result import ValidationResult

__all__ = ["ValidationResult", "validate"]
