"""A foreign graph's observations: which are images, with their channels where, and their pixels in what range."""

from collections.abc import Sequence

import numpy as np
import onnx

from bridge.findings import Finding
from bridge.lowering.graph import PortableTensor
from bridge.policy import Input
from bridge.policy.inputs import Layout
from bridge.profile import Profile
from bridge.runner import Signature
from bridge.sources.onnx.exporters import Exporter
from bridge.sources.onnx.inputs import ForeignInput, with_role
from bridge.sources.onnx.lowered import LoweredGraph


def policy_inputs(
    inputs: Sequence[ForeignInput], signature: Signature, lowered: LoweredGraph, exporter: Exporter, profile: Profile
) -> tuple[tuple[Input, ...], list[Finding]]:
    """The policy's input for each observation, and a warning for each image whose layout had to be guessed."""
    observations = with_role(inputs, "observation")
    channel_last = {value.name for value in signature.inputs.values() if value.layout == "channel_last"}
    layout_stated = any(sensor.layout for sensor in profile.observations or ())
    found = []
    findings = []
    for one in observations:
        key = one.name if len(observations) > 1 else ""
        if len(one.shape) != 3:
            found.append(Input(one.shape, key))
            continue
        image = lowered.inputs[one.name]
        layout: Layout
        if one.name in channel_last:
            layout = "hwc"
        elif exporter == "ML-Agents" or _is_convolved(image):
            layout = "chw"
        else:
            layout = "hwc" if one.shape[2] <= one.shape[0] else "chw"
            if not layout_stated:
                message = (
                    f"The graph does not show which axis of {one.name} {list(one.shape)} holds the channels, so "
                    f"it is read as {layout}. Give that sensor a `layout` under `observations`."
                )
                findings.append(Finding("layout-assumed", "warning", message))
        found.append(Input(one.shape, key, layout=layout, pixel_range=_pixel_range(one, image, exporter)))
    return tuple(found), findings


def _pixel_range(one: ForeignInput, image: PortableTensor, exporter: Exporter) -> tuple[float, float] | None:
    if exporter == "ML-Agents":
        return (0, 1)
    if one.declared.type.tensor_type.elem_type == onnx.TensorProto.UINT8:
        return (0, 255)
    for tensor in _pixelwise_results(image):
        if tensor.has_constant("Mul") and np.allclose(tensor.weights[0], 1 / 255):
            return (0, 255)
    return None


def _pixelwise_results(image: PortableTensor) -> list[PortableTensor]:
    """`image`, and what is made of it without moving a pixel."""
    found = [image]
    for tensor in image.graph.tensors[image.number :]:
        if tensor.shape == image.shape and tensor.op != "Conv" and any(source in found for source in tensor.inputs):
            found.append(tensor)
    return found


def _is_convolved(image: PortableTensor) -> bool:
    """Whether a convolution reads `image` as it is stored. One with only zeros and ones just reorders pixels."""
    sources = _pixelwise_results(image)
    for tensor in image.graph.tensors:
        if tensor.op == "Conv" and tensor.inputs[0] in sources and not np.isin(tensor.weights[0], (0, 1)).all():
            return True
    return False
