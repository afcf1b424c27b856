"""Moved to `user_code`."""

from bridge.sources.user_code import check_policy, undisturbed

__all__ = ["check_policy", "undisturbed"]
