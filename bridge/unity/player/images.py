"""Image observations, from any version of the Unity package, as the [C, H, W] pictures that a model gets in the game.

| Package         | Reported shape | Order of uncompressed floats |
| up to 2.3       | H, W, C        | H, W, C                      |
| 3.0 to 4.0.0    | C, H, W        | H, W, C                      |
| 4.0.1 and later | C, H, W        | C, H, W                      |

All of them announce the same protocol version, and each release of mlagents-envs decodes only one shape.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bridge.behavior import Behavior, Sensor
from bridge.runtimes.releases import version_numbers

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Dimension properties: 1 is none, 2 is translational equivariance, which marks height and width.
CHANNELS_FIRST = (1, 2, 2)
CHANNELS_LAST = (2, 2, 1)


@dataclass(frozen=True)
class ImageLayout:
    """`shape` is [C, H, W]. `scrambled` says that mlagents-envs would have put the floats in the wrong places."""

    shape: tuple[int, int, int]
    floats_channels_last: bool
    scrambled: bool
    reports_hwc: bool = False

    @staticmethod
    def of(shape: Sequence[int], properties: Sequence[int], package_version: str) -> "ImageLayout":
        """The layout of a sensor, from the shape and dimension properties that it reports."""
        version = version_numbers(package_version)
        channels_first = version >= (3,)
        if tuple(properties[:3]) in (CHANNELS_FIRST, CHANNELS_LAST):
            channels_first = tuple(properties[:3]) == CHANNELS_FIRST
        if not channels_first:
            height, width, channels = shape
            return ImageLayout((channels, height, width), floats_channels_last=True, scrambled=False, reports_hwc=True)
        channels, height, width = shape
        mislabeled = version < (4, 0, 1)
        return ImageLayout(
            (channels, height, width), floats_channels_last=mislabeled, scrambled=mislabeled and channels > 1
        )

    def from_floats(self, floats: NDArray[np.float32]) -> NDArray[np.float32]:
        """[agents, C * H * W] to [agents, C, H, W]."""
        channels, height, width = self.shape
        if self.floats_channels_last:
            return np.ascontiguousarray(floats.reshape(-1, height, width, channels).transpose(0, 3, 1, 2))
        return floats.reshape(-1, channels, height, width)

    def from_png(self, data: bytes, mapping: Sequence[int], sensor: Sensor) -> NDArray[np.float32]:
        """One picture, sent as PNGs of three planes each. `mapping` gives each plane's channel, or -1 for padding.

        Malformed data raises `ValueError`.
        """
        channels = self.shape[0]
        files = list(_split(data))
        # The count is checked first, since `channels` is only a claim.
        if not mapping and channels <= 3 * len(files):
            mapping = _usual_mapping(channels, 3 * len(files))
        missing = _missing_files(len(files), len(mapping), sensor.stacked_frames)
        maps_every_plane = len(mapping) == 3 * (missing + len(files))
        if not maps_every_plane or channels > len(mapping) or set(mapping) - {-1} != set(range(channels)):
            raise ValueError(f"{len(files)} PNGs with the channel map {mapping[:30]} do not give {channels} channels")
        if sensor.is_one_channel_grid:
            # A grid fills only the red plane, and gives a model that value. mlagents-envs takes the mean of all three.
            mapping = [channel if plane % 3 == 0 else -1 for plane, channel in enumerate(mapping)]
        picture = np.zeros(self.shape, np.float32)
        # Planes that share a channel are averaged.
        divisors = np.zeros((channels, 1, 1), np.float32)
        planes = np.concatenate([self._planes(file) for file in files])
        for plane, channel in zip(planes, mapping[3 * missing :], strict=True):
            if channel >= 0:
                picture[channel] += plane
                divisors[channel] += 255
        picture /= np.maximum(divisors, 1)
        return picture

    def _planes(self, file: bytes) -> NDArray[np.uint8]:
        from PIL.PngImagePlugin import PngImageFile

        try:
            image = PngImageFile(io.BytesIO(file))
            if image.size[::-1] != self.shape[1:]:  # Before decoding, since a small file can unpack to any size.
                raise ValueError(f"its height and width are {list(image.size[::-1])}, not {list(self.shape[1:])}")
            return np.asarray(image.convert("RGB")).transpose(2, 0, 1)
        except (OSError, SyntaxError, ValueError, struct.error) as error:
            raise ValueError(f"a PNG cannot be decoded ({error})") from error


def has_camera(behavior: Behavior) -> bool:
    """Whether an agent has an image that must be rendered, as all but those of grid sensors are."""
    return any(sensor.kind == "image" and not sensor.is_grid for sensor in behavior.sensors)


def _missing_files(files: int, planes: int, frames: int) -> int:
    """How many black PNGs to assume ahead of the `files` that came, for a channel map of so many `planes`.

    Before 4.1.0, a stack sends one black PNG for each frame from before the episode, however many a frame needs.
    Those frames are the oldest, so they come first.
    """
    files_per_frame = planes // (3 * frames)
    missing = planes // 3 - files
    if files_per_frame > 1 and missing in range(0, frames * (files_per_frame - 1), files_per_frame - 1):
        return missing
    return 0


def _usual_mapping(channels: int, planes: int) -> list[int]:
    """What a sensor means by sending no map: gray is the mean of three planes, and otherwise the first ones count."""
    if channels == 1:
        return [0, 0, 0]
    return list(range(channels)) + [-1] * (planes - channels)


def _split(data: bytes) -> Iterator[bytes]:
    """Each PNG in `data`, found by chunk lengths, since compressed pixels can spell a signature by chance."""
    start, end = 0, len(_PNG_SIGNATURE)
    while end + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, end)
        end += length + 12
        if kind == b"IEND":
            yield data[start:end]
            start, end = end, end + len(_PNG_SIGNATURE)
