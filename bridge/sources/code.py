"""Moved to `user_code`."""

from bridge.sources.user_code import imported
from bridge.sources.user_code import running_user_code as user_code

__all__ = ["imported", "user_code"]
