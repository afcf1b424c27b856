"""From the contract module to a portable ONNX model."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from bridge import contract
from bridge.builder.module import ContractModule
from bridge.builder.recorder import NotRecordableError, record, replay
from bridge.errors import UnsupportedError
from bridge.findings import Finding
from bridge.lowering import lower
from bridge.lowering.graph import PortableGraph, Shape
from bridge.lowering.inputs import batch_of, declare
from bridge.lowering.outputs import finish
from bridge.lowering.refusals import lowering_of
from bridge.runtimes import Runtime

# With one agent, lowering could not see a network that mixes them.
AGENTS = 2

_ADVICE = "Replace that layer, or export a submodule without it."

# The dynamo exporter keeps global state.
_exporting = threading.Lock()


def example(module: ContractModule) -> tuple[Tensor, ...]:
    """Legal values of each of the module's inputs."""
    observations = module.observations.examples(np.random.default_rng(0), np.ones(AGENTS))
    tensors = [torch.from_numpy(values) for values in observations]
    for name in module.input_names[len(tensors) :]:
        fill = 1.0 if name == contract.ACTION_MASKS else 0.0
        tensors.append(torch.full((AGENTS, *module.input_shapes[name]), fill))
    return tuple(tensors)


def lower_module(module: ContractModule, targets: Sequence[Runtime]) -> tuple[onnx.ModelProto, list[Finding]]:
    """The module as a portable ONNX model, and what there is to say about it."""
    outputs = dict.fromkeys(module.constants) | module.output_shapes
    return lower_torch(module, example(module), module.input_shapes, outputs, targets)


def lower_torch(
    module: nn.Module,
    examples: Sequence[Tensor],
    inputs: Mapping[str, Shape],
    outputs: Mapping[str, Shape | None],
    targets: Sequence[Runtime],
) -> tuple[onnx.ModelProto, list[Finding]]:
    """The same for any module that returns a sequence of tensors. `inputs` and `outputs` are as for `lower`."""
    graph = PortableGraph(len(examples[0]), targets)
    with lowering_of("The network"):
        views = [batch_of(declare(graph, name, shape)) for name, shape in inputs.items()]
    try:
        values = replay(record(module, examples), graph, views)
    except NotRecordableError as unknown:
        exported = _export_with_dynamo(module, examples, list(inputs), list(outputs), unknown)
        try:
            model, findings = lower(exported, inputs, outputs, targets)
        except UnsupportedError as error:
            raise UnsupportedError(f"{unknown} {_ADVICE} As torch exports it: {error}", code=error.code) from error
        message = f"torch's dynamo exporter was used, which takes longer. Without it: {unknown}"
        return model, [Finding("dynamo-exporter-used", "note", message), *findings]
    return finish(graph, inputs, outputs, values), graph.findings


def _export_with_dynamo(
    module: nn.Module, examples: Sequence[Tensor], inputs: list[str], outputs: list[str], unknown: NotRecordableError
) -> onnx.ModelProto:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        hint = "Or run `pip install onnxscript`, which adds an exporter that knows more operators."
        raise UnsupportedError(f"{unknown} {_ADVICE} {hint}", code=unknown.code) from unknown
    try:
        with _exporting, _quiet(), torch.no_grad():
            program = torch.onnx.export(
                module, tuple(examples), input_names=inputs, output_names=outputs, dynamo=True, verbose=False
            )
    except Exception as error:
        reason = str(error.__cause__ or error).strip()[:200]
        message = f"{unknown} {_ADVICE} torch cannot export it either: {reason}"
        raise UnsupportedError(message, code="export-failed") from error
    assert program is not None
    return program.model_proto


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
