"""Compressed observations: PNGs back to back, three planes each. Malformed data raises ValueError."""

import io
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def png_size(data: bytes) -> tuple[int, int]:
    """Height and width."""
    if len(data) < 24 or not data.startswith(_SIGNATURE):
        raise ValueError("a compressed observation is not a PNG")
    width, height = struct.unpack_from(">II", data, 16)
    return height, width


def decode_pngs(data: bytes, shape: tuple[int, ...], mapping: tuple[int, ...]) -> NDArray[np.float32]:
    """[C, H, W] in 0..1. `mapping` gives each plane's channel, or -1; planes that share a channel are averaged."""
    channels = shape[0]
    mapping = mapping or ((0, 0, 0) if channels == 1 else tuple(range(channels)))
    if set(mapping) - {-1} != set(range(channels)) or len(mapping) > 3 * channels + 2:
        raise ValueError(f"an image's channel map does not cover its {channels} channels")
    total = np.zeros(shape, np.float32)
    planes = (plane for picture in _split(data) for plane in _planes(picture, shape[1:]))
    for channel in mapping:
        if (plane := next(planes, None)) is None:
            raise ValueError(f"an image has too few planes for its {channels} channels")
        if channel >= 0:
            total[channel] += plane
    total /= 255 * np.bincount([channel for channel in mapping if channel >= 0]).reshape(-1, 1, 1)
    return total


def _split(data: bytes) -> Iterator[bytes]:
    start, position = 0, len(_SIGNATURE)
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        position += length + 12
        if kind == b"IEND":
            yield data[start:position]
            start, position = position, position + len(_SIGNATURE)


def _planes(picture: bytes, size: tuple[int, ...]) -> NDArray[np.uint8]:
    from PIL import PngImagePlugin

    try:
        image = PngImagePlugin.PngImageFile(io.BytesIO(picture))
        # Checked before decoding, so that a small file cannot claim a huge picture.
        if image.size[::-1] != size:
            raise ValueError(f"its size is {list(image.size[::-1])}, not {list(size)}")
        return np.asarray(image.convert("RGB"), np.uint8).transpose(2, 0, 1)
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        raise ValueError(f"a PNG in it cannot be decoded ({error})") from error
