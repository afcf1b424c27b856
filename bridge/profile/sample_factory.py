"""The keys under `source` for Sample Factory."""

from bridge.profile.section import Section


class SampleFactoryKeys(Section):
    pass
