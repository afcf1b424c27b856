"""From the contract module to an ONNX graph, ready for lowering."""

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from bridge import contract
from bridge.builder.module import ContractModule
from bridge.errors import BridgeError, UnsupportedError
from bridge.findings import Finding
from bridge.lowering import lower
from bridge.runtimes import Runtime

Exporter = Callable[[ContractModule, tuple[Tensor, ...]], onnx.ModelProto]

# torch's exporters keep global state.
_exporting = threading.Lock()


def with_torchscript(module: ContractModule, example: tuple[Tensor, ...]) -> onnx.ModelProto:
    file = io.BytesIO()
    # The exporter's own tracer cannot enter a TorchScript module.
    scripted = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
    with _mended():
        torch.onnx.export(
            torch.jit.trace(module, example, check_trace=False) if scripted else module,  # type: ignore[no-untyped-call]
            example,
            file,  # type: ignore[arg-type]
            input_names=module.input_names,
            output_names=module.output_names,
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.ModelProto.FromString(file.getvalue())


@contextlib.contextmanager
def _mended() -> Iterator[None]:
    """The TorchScript exporter lacks `copy_`, which TorchRL's cells use, and prints its whole graph when it fails."""

    def copy(graph: Any, target: Any, source: Any, *_: Any) -> Any:
        return graph.op("Expand", graph.op("CastLike", source, target), graph.op("Shape", target))

    core = vars(torch._C)
    log, core["_jit_onnx_log"] = core["_jit_onnx_log"], lambda *_: None
    torch.onnx.register_custom_op_symbolic("aten::copy", copy, 17)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::copy", 17)  # type: ignore[attr-defined]
        core["_jit_onnx_log"] = log


def with_dynamo(module: ContractModule, example: tuple[Tensor, ...]) -> onnx.ModelProto:
    program = torch.onnx.export(
        module, example, input_names=module.input_names, output_names=module.output_names, dynamo=True, verbose=False
    )
    return program.model_proto  # type: ignore[union-attr]


# The first is tens of times quicker, but deprecated, and lacks some operators.
EXPORTERS: tuple[Exporter, ...] = (with_torchscript, with_dynamo)


def example(module: ContractModule) -> tuple[Tensor, ...]:
    """Legal inputs for two agents: with one, lowering could not see a graph that mixes them."""
    tensors = [
        torch.from_numpy(values) for values in module.observations.examples(np.random.default_rng(0), np.ones(2))
    ]
    for name in module.input_names[len(tensors) :]:
        tensors.append(torch.full((2, *module.input_shapes[name]), float(name == contract.ACTION_MASKS)))
    return tuple(tensors)


def lower_module(module: ContractModule, targets: Sequence[Runtime]) -> tuple[onnx.ModelProto, list[Finding]]:
    """The module as a portable ONNX model, and what there is to say about it."""
    outputs = dict.fromkeys(module.constants) | module.output_shapes
    return lower(trace(module), module.input_shapes, outputs, targets)


def trace(module: ContractModule) -> onnx.ModelProto:
    """The graph, from the first exporter that can write it."""
    failures: list[Exception] = []
    for exporter in EXPORTERS:
        try:
            with _exporting, _quiet(), torch.no_grad():
                return exporter(module, example(module))
        except BridgeError:
            raise
        except Exception as error:
            failures.append(error)
    hint = " Or run `pip install onnxscript`, which adds a second exporter." * isinstance(failures[-1], ImportError)
    raise UnsupportedError(
        f"torch cannot export the network: {str(failures[0]).strip()[:400]} "
        f"Export a submodule that holds only tensor operations.{hint}",
        code="export-failed",
    ) from failures[0]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
