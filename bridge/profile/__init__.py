"""Profiles: YAML to typed values."""

from bridge.profile.load import is_profile, load_profile, load_profiles, make_profile
from bridge.profile.model import AgentActions, Observation, Profile, Source
from bridge.profile.validation import Validation

__all__ = [
    "AgentActions",
    "Observation",
    "Profile",
    "Source",
    "Validation",
    "is_profile",
    "load_profile",
    "load_profiles",
    "make_profile",
]
