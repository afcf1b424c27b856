"""The keys under `source` for TorchRL."""

from bridge.profile.section import Section


class TorchRLKeys(Section):
    pass
