"""The keys under `source` for RLlib."""

from bridge.profile.section import Section


class RllibKeys(Section):
    pass
