"""Tell an ONNX file from its first bytes."""

from pathlib import Path

from bridge.files import peek

# The tags that follow the IR version: a producer's name or version, a domain, a model version, a text, the graph.
_SECOND_FIELDS = b"\x12\x1a\x22\x28\x32\x3a"
# Pickles and zip files belong to other sources, whatever they are called.
_OTHER_FILES = (b"\x80", b"PK", b"\x1f\x8b")


def recognize(path: Path) -> bool:
    """Whether `path` is an ONNX file, by its suffix or by the fields that it starts with."""
    start = peek(path)
    if len(start) < 3 or start.startswith(_OTHER_FILES):
        return False
    # Unity's own formats are taken too, so that the error can say what they are.
    return path.suffix.lower() in (".onnx", ".nn", ".sentis") or (start[0] == 8 and start[2] in _SECOND_FIELDS)
