"""Export a torch module, lower it, and compare the result in onnxruntime with the module itself."""

import importlib.util
import io
import warnings

import numpy as np
import onnx
import onnxruntime
import torch

from bridge.builder.trace import lower_torch
from bridge.lowering import lower
from bridge.runtimes import RUNTIMES
from tests.paths import SHARED

SENTIS = tuple(runtime for runtime in RUNTIMES if runtime.family == "sentis")
BARRACUDA = tuple(runtime for runtime in RUNTIMES if runtime.family == "barracuda")


class Function(torch.nn.Module):
    """`function(*layers, *inputs)` as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def trained(module):
    """Fresh norm layers are the identity, which would hide a lost scale or shift."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.copy_(torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor))
    return module


def faults(model):
    """By the independent checker where it is at hand, and by our own otherwise."""
    if (path := SHARED / "tools" / "portable2.py").exists():
        spec = importlib.util.spec_from_file_location("portable", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.faults(model)
    from bridge.checks.portable import portable_faults

    return portable_faults(model)


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _outputs(module, inputs):
    with torch.no_grad():
        return [result.numpy() for result in _as_tuple(module(*(x.clone() for x in inputs)))]


def _signature(module, shapes, batch):
    """Example inputs, and the shapes of the inputs and of the outputs by name."""
    example = tuple(torch.rand(batch, *shape) for shape in shapes)
    inputs = {f"obs_{index}": shape for index, shape in enumerate(shapes)}
    outputs = {f"out_{index}": result.shape[1:] for index, result in enumerate(_outputs(module.eval(), example))}
    return example, inputs, outputs


def export(module, shapes, batch=2, dynamo=False, opset=17):
    """The source graph, and the inputs and outputs to ask `lower` for."""
    example, inputs, outputs = _signature(module, shapes, batch)
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dynamo:
            return torch.onnx.export(module, example, dynamo=True, verbose=False, **names).model_proto, inputs, outputs
        file = io.BytesIO()
        torch.onnx.export(module, example, file, dynamo=False, opset_version=opset, do_constant_folding=False, **names)
    return onnx.load_from_string(file.getvalue()), inputs, outputs


def record(module, shapes, targets=SENTIS, batch=2):
    """Lower the module as a conversion does, with no exporter."""
    example, inputs, outputs = _signature(module, shapes, batch)
    return lower_torch(Function(lambda inner, *xs: _as_tuple(inner(*xs)), module), example, inputs, outputs, targets)


def assert_lowers(module, *shapes, targets=SENTIS, scales=(1.0, 1.0, 100.0), **options):
    """Both as torch exports it and as we record it. Returns the recorded model and its findings."""
    exported, _ = lower(*export(module, shapes, **options), targets)
    assert_matches(exported, module, shapes, scales)
    return assert_records(module, *shapes, targets=targets, scales=scales)


def assert_records(module, *shapes, targets=SENTIS, scales=(1.0, 1.0, 100.0), tolerance=1e-5):
    model, findings = record(module, shapes, targets)
    assert "dynamo-exporter-used" not in [finding.code for finding in findings], findings
    assert_matches(model, module, shapes, scales, tolerance)
    return model, findings


def assert_matches(model, module, shapes, scales=(1.0, 1.0, 100.0), tolerance=1e-5):
    assert faults(model) == []
    generator = torch.Generator().manual_seed(0)
    for batch, scale in zip((1, 5, 3), scales, strict=False):
        inputs = [torch.randn(batch, *shape, generator=generator) * scale for shape in shapes]
        actual = run(model, {f"obs_{index}": value.numpy() for index, value in enumerate(inputs)})
        for got, expected in zip(actual, _outputs(module, inputs), strict=True):
            assert got.dtype == (np.int64 if expected.dtype.kind in "iu" else np.float32)
            assert got.shape == expected.shape
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=tolerance * scale)


def operators(model):
    return [node.op_type for node in model.graph.node]


def weight_count(model):
    return sum(np.prod(tensor.dims, dtype=int) for tensor in model.graph.initializer)
