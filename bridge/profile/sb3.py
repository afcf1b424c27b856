"""The keys under `source` for Stable-Baselines3."""

from bridge.profile.section import Section


class Sb3Keys(Section):
    pass
