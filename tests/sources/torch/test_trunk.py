"""Where the whole agent cannot be called, a head without its trunk is guessed from the widths."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tests.sources.torch.networks import mlp


def square():
    """The trunk is as wide as the observation, so no size in Unity would show that it is missing."""
    return nn.ModuleDict({"trunk": nn.Sequential(nn.Linear(4, 4), nn.Tanh()), "actor": nn.Linear(4, 2)})


def plain():
    return SimpleNamespace(encoder=mlp(4, 16), actor=mlp(16, 2))


def shared():
    encoder = nn.Linear(4, 4)
    return nn.ModuleDict({"encoder": encoder, "actor": nn.Sequential(encoder, nn.Linear(4, 2))})


AGENTS = {
    "square trunk": (square, "actor", True),
    "recurrent trunk": (lambda: nn.ModuleDict({"core": nn.LSTM(4, 8), "actor": nn.Linear(8, 2)}), "actor", True),
    "nested head": (lambda: nn.ModuleDict({"body": mlp(4, 8), "heads": nn.ModuleList([mlp(8, 2)])}), "heads.0", True),
    "two encoders": (lambda: nn.ModuleDict({"a": mlp(2, 3), "b": mlp(4, 5), "actor": mlp(8, 2)}), "actor", True),
    "critic": (lambda: nn.ModuleDict({"critic": mlp(1, 1), "actor": mlp(1, 2)}), "actor", False),
    "target": (lambda: nn.ModuleDict({"target": mlp(4, 4), "actor": mlp(4, 4)}), "actor", False),
    "trunk inside too": (shared, "actor", False),
    "unused lazy layer": (lambda: nn.ModuleDict({"critic": nn.LazyLinear(1), "actor": mlp(4, 2)}), "actor", False),
}


@pytest.mark.parametrize(("make", "path", "warned"), AGENTS.values(), ids=AGENTS)
def test_a_live_agent(convert, make, path, warned):
    assert ("trunk-left-out" in convert(make(), submodule=path, outputs="actions").codes) == warned


def test_a_file_of_weights(convert, tmp_path):
    torch.save(square().state_dict(), path := tmp_path / "agent.pt")
    assert "trunk-left-out" in convert(path, factory=f"{__file__}:square", submodule="actor", outputs="actions").codes


def test_an_agent_that_is_no_module(convert, tmp_path):
    torch.save({name: part.state_dict() for name, part in vars(plain()).items()}, path := tmp_path / "agent.pt")
    assert "trunk-left-out" in convert(path, factory=f"{__file__}:plain", submodule="actor", outputs="actions").codes


def test_a_torchscript_program(convert, tmp_path):
    torch.jit.script(nn.Sequential(*square().values())).save(path := tmp_path / "agent.pt")
    keys = {"program": True, "submodule": "1", "outputs": "actions"}
    assert "trunk-left-out" in convert(path, {"observations": [{"shape": [4]}]}, **keys).codes
