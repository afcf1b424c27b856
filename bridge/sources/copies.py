"""Moved to `user_code`."""

from bridge.sources.user_code import inference_copy as detached

__all__ = ["detached"]
