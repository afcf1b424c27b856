"""The geometry of the sliding window of a convolution or a pool."""

import math
from dataclasses import dataclass

import numpy as np

from bridge.arrays import Array
from bridge.lowering.call import OperatorCall
from bridge.lowering.graph import Shape
from bridge.lowering.refusals import InvalidGraphError, check_size


@dataclass(frozen=True)
class WindowAxis:
    """How a window slides along one axis of `size` pixels, which gives `count` results.

    `before` and `after` are the declared padding. The defaults describe the height of an image of one row.
    """

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    count: int = 1

    @property
    def span(self) -> int:
        """How many pixels a window covers, with the gaps of its dilation."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the image. That may be less than `after` or, with ceil_mode, more."""
        return max((self.count - 1) * self.stride + self.span - self.before - self.size, 0)

    def taps(self) -> Array:
        """[count, kernel]: the positions that each window reads. Those outside the image are padding."""
        check_size([self.count, max(self.kernel, self.size)])
        starts = np.arange(self.count) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def reads_a_pixel(self) -> Array:
        """[count, kernel]: which of the `taps` are not padding."""
        taps = self.taps()
        return (taps >= 0) & (taps < self.size)


def window_axes(call: OperatorCall, kernel_shape: Shape) -> list[WindowAxis]:
    """How the window of a Conv or a pool slides along each axis of the image."""
    rank = len(kernel_shape)
    auto_pad = call.get("auto_pad", "NOTSET")
    pads = call.get("pads", [0] * 2 * rank)
    strides = call.get("strides", [1] * rank)
    dilations = call.get("dilations", [1] * rank)
    axes = []
    for index, (size, kernel) in enumerate(zip(call[0].shape[2:], kernel_shape, strict=True)):
        stride, dilation = strides[index], dilations[index]
        before, after = pads[index], pads[rank + index]
        span = (kernel - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            needed = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = needed // 2 if auto_pad == "SAME_UPPER" else needed - needed // 2
            after = needed - before
        room = size + before + after - span
        if call.get("ceil_mode"):
            count = math.ceil(room / stride) + 1
            if (count - 1) * stride >= size + before:
                count -= 1  # No window begins after the image.
        else:
            count = room // stride + 1
        if min(count, kernel, stride, dilation) < 1 or min(before, after) < 0:
            raise InvalidGraphError(
                f"a window of {list(kernel_shape)} does not fit an input of shape {list(call[0].shape)}"
            )
        axes.append(WindowAxis(size, kernel, stride, dilation, before, after, count))
    return axes
