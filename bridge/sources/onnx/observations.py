"""A foreign graph's observations: which are images, with their channels where, and their pixels in what range."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from bridge.findings import Finding
from bridge.lowering.graph import PortableTensor
from bridge.policy import Input
from bridge.policy.inputs import Layout
from bridge.profile import Profile
from bridge.runner import Signature
from bridge.sources.onnx.meanings import Form
from bridge.sources.onnx.ports import Port
from bridge.sources.onnx.reading import Reading


def policy_inputs(
    ports: Sequence[Port], signature: Signature, reading: Reading, form: Form, profile: Profile
) -> tuple[tuple[Input, ...], list[Finding]]:
    observed = [port for port in ports if port.role == "observation"]
    channel_last = {value.name for value in signature.inputs.values() if value.layout == "channel_last"}
    inputs, findings = [], []
    for port in observed:
        one, image = Input(port.shape, port.name if len(observed) > 1 else ""), reading.inputs[port.name]
        if len(port.shape) == 3:
            layout: Layout
            if port.name in channel_last:
                layout = "hwc"
            elif form == "ML-Agents" or _is_convolved(image):
                layout = "chw"
            else:
                layout = "hwc" if port.shape[2] <= port.shape[0] else "chw"
                if not any(sensor.layout for sensor in profile.observations or ()):
                    message = (
                        f"The graph does not show which axis of {port.name} {list(port.shape)} holds the channels, so "
                        f"it is read as {layout}. Give that sensor a `layout` under `observations`."
                    )
                    findings.append(Finding("layout-assumed", "warning", message))
            in_bytes = port.declared.type.tensor_type.elem_type == onnx.TensorProto.UINT8 or _is_divided_by_255(image)
            pixels = (0, 1) if form == "ML-Agents" else (0, 255) if in_bytes else None
            one = replace(one, layout=layout, pixel_range=pixels)
        inputs.append(one)
    return tuple(inputs), findings


def _in_place(image: PortableTensor) -> list[PortableTensor]:
    """`image`, and what is made of it without moving a pixel."""
    found = [image]
    for tensor in image.graph.tensors[image.number :]:
        if tensor.shape == image.shape and tensor.op != "Conv" and any(source in found for source in tensor.inputs):
            found.append(tensor)
    return found


def _is_convolved(image: PortableTensor) -> bool:
    """Whether a convolution reads `image` as it is stored. One with only zeros and ones just reorders pixels."""
    sources = _in_place(image)
    convolutions = [tensor for tensor in image.graph.tensors if tensor.op == "Conv" and tensor.inputs[0] in sources]
    return any(not np.isin(tensor.weights[0], (0, 1)).all() for tensor in convolutions)


def _is_divided_by_255(image: PortableTensor) -> bool:
    return any(tensor.has_constant("Mul") and np.allclose(tensor.weights[0], 1 / 255) for tensor in _in_place(image))
