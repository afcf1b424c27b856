"""Sound files of formats that we do not read, so that they are named and not called damaged."""

from pathlib import Path

from bridge.errors import UnsupportedError
from bridge.files import peek

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SEARCHED_BYTES = 1 << 24


def refuse_other_format(path: Path) -> None:
    """Raise an error that says what `path` is and what to do, if it is of a format that we know and do not read."""
    start = peek(path)
    if start.startswith(_HDF5_MAGIC):
        raise UnsupportedError(
            f"{path} is an HDF5 file, as Keras saves its models and weights, and we do not read those. Export the "
            "model to ONNX, with tf2onnx, and convert that file."
        )
    if not start.startswith(b"\x80"):
        return
    data = peek(path, _SEARCHED_BYTES)
    if b"stable_baselines." in data and b"observation_space" in data and b"policy" in data:
        raise UnsupportedError(
            f"{path} was saved by Stable Baselines 2, on TensorFlow. Export it to ONNX there, and convert that file."
        )
