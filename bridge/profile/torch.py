"""The keys under `source` for custom torch."""

from bridge.profile.section import Section


class TorchKeys(Section):
    pass
