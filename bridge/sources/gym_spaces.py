"""Moved to `user_code`."""

from bridge.sources.user_code import gym_space

__all__ = ["gym_space"]
