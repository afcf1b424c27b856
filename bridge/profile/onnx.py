"""The keys under `source` for foreign ONNX."""

from bridge.profile.section import Section


class OnnxKeys(Section):
    pass
