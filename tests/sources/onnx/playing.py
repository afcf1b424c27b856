"""Export, convert and play, with onnxruntime alone."""

import warnings

import numpy as np
import onnx
import onnxruntime
import torch

import bridge
from tests.lowering.harness import Function, faults
from tests.policies import File

GREEDY = "deterministic_continuous_actions"
CHOSEN = "deterministic_discrete_actions"


def export(path, function, layers, inputs, outputs=None, dynamic=False, **options):
    """`function(*layers, *inputs.values())` as a file."""
    options = {"dynamo": False, "verbose": False} | options
    if dynamic:
        options["dynamic_axes"] = {name: {0: "batch"} for name in inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = Function(function, *layers).eval()
        torch.onnx.export(module, tuple(inputs.values()), path, input_names=[*inputs], output_names=outputs, **options)
    return path


def convert(path, source=None, **keys):
    """The converted file, which must be portable, and the codes of its findings."""
    result = bridge.convert(path, path.with_name(f"{path.stem}.out.onnx"), source=source, **keys)
    assert faults(onnx.load(result.output)) == []
    return File(result.output), {finding.code for finding in result.findings}


def original(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(path), options)
    names = [value.name for value in session.get_outputs()]
    return lambda **feed: dict(zip(names, session.run(None, feed), strict=True))


def play(file, steps, output):
    """`output` at each step, for observations [steps, agents, ...], with the memory carried."""
    memory, results = {}, []
    for observations in steps:
        outputs = file(observations, **memory)
        memory = {"recurrent_in": outputs["recurrent_out"]} if "recurrent_out" in outputs else {}
        results.append(outputs[output])
    return np.stack(results)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected.detach() if torch.is_tensor(expected) else expected, rtol=1e-4, atol=2e-5)


def assert_drawn_from(file, observation, probabilities, branch=0):
    drawn = file(np.repeat(observation, 4000, 0))["discrete_actions"][:, branch]
    np.testing.assert_allclose(np.bincount(drawn, minlength=len(probabilities)) / 4000, probabilities, atol=0.03)
