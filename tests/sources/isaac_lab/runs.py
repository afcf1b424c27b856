"""Runs as Isaac Lab lays them out. The trainers are not installed, so tests state each one's formula in torch."""

import json
import shutil

import torch
import yaml

import bridge
from tests.paths import CASES
from tests.policies import File
from tests.sources.onnx.playing import GREEDY, assert_close, assert_drawn_from

AGENTS = 16


def copy_case(name, folder):
    """A copy of a case's checkpoint, with its run around it."""
    shutil.copytree(CASES / name, folder / name, ignore=shutil.ignore_patterns("profile.yaml"))
    return folder / name / json.loads((CASES / name / "case.json").read_text())["checkpoint"]


def write_run(folder, name, content, settings):
    """The path of a checkpoint with this content, in a run with these settings."""
    for path in (folder / name, folder / "params/agent.yaml"):
        path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, folder / name)
    (folder / "params/agent.yaml").write_text(yaml.dump(settings, sort_keys=False))
    return folder / name


def state_dict(parts):
    """The weights of modules and of lone tensors, under the given names."""
    weights = {}
    for name, part in parts.items():
        weights |= {name: part} if torch.is_tensor(part) else part.state_dict(prefix=f"{name}.")
    return weights


def converted(checkpoint, folder, **keys):
    return File(bridge.convert(checkpoint, folder / "model.onnx", **keys).output)


def assert_gaussian(file, observations, action_of, size):
    """`action_of(noise)` is the trainer's sample for standard normal noise, and its greedy action for None."""
    noise = torch.randn(len(observations[0]), size)
    outputs = file(*(x.numpy() for x in observations), epsilon=noise.numpy())
    assert_close(outputs["continuous_actions"], action_of(noise))
    assert_close(outputs[GREEDY], action_of(None))


def sample(mean, std, noise):
    return mean if noise is None else mean + std * noise


def assert_categorical(file, observation, probabilities):
    """`probabilities` holds those of each branch, for one observation."""
    for branch, expected in enumerate(probabilities):
        assert_drawn_from(file, observation.numpy(), expected.detach().ravel(), branch)
