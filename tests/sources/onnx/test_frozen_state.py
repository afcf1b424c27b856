"""A recurrent layer that was exported without its state is pointed out, and can be given memory."""

import pytest
import torch
from torch import nn

from bridge.errors import InputError
from tests.sources.onnx.playing import GREEDY, assert_close, convert, export, normal, play

ACTIONS = {"outputs": "actions"}


def one_step(tmp_path, memory, *, stored, dynamic=False):
    head, state = nn.Linear(5, 2), torch.rand(memory.num_layers, 1, 5)
    given = (state, state + 1) if isinstance(memory, nn.LSTM) else state

    def forward(memory, head, obs):
        return head(memory(obs[None], given if stored else None)[0][0])

    return export(tmp_path / "m.onnx", forward, [memory, head], {"obs": torch.zeros(1, 4)}, ["y"], dynamic), head


@pytest.mark.parametrize(
    ("kind", "layers", "options"),
    [
        (nn.LSTM, 1, {"stored": True}),
        (nn.GRU, 2, {"stored": True}),
        (nn.LSTM, 2, {"stored": False}),
        (nn.GRU, 1, {"stored": False, "dynamic": True}),
    ],
)
def test_a_frozen_state_is_warned_of_and_can_be_carried(tmp_path, kind, layers, options):
    memory, steps = kind(4, 5, layers), normal(6, 3, 4)
    path, head = one_step(tmp_path, memory, **options)
    assert "state-frozen" in convert(path, ACTIONS)[1]
    assert "state-frozen" not in convert(path, ACTIONS | {"carry_state": False})[1]
    file, codes = convert(path, ACTIONS | {"carry_state": True})
    assert "state-frozen" not in codes
    assert_close(play(file, steps, GREEDY), head(memory(torch.tensor(steps))[0]))


def over_a_window(memory, obs):
    return memory(obs.reshape(-1, 3, 4).transpose(0, 1))[0][-1]


def step_by_step(memory, obs):
    state = None
    for frame in obs.split(4, 1):
        output, state = memory(frame[None], state)
    return output[0]


@pytest.mark.parametrize("forward", [over_a_window, step_by_step])
def test_a_layer_that_reads_stacked_frames_has_no_state_to_lose(tmp_path, forward):
    path = export(tmp_path / "m.onnx", forward, [nn.LSTM(4, 5)], {"obs": torch.zeros(1, 12)}, ["y"])
    assert "state-frozen" not in convert(path, ACTIONS)[1]
    with pytest.raises(InputError, match="carry_state is set"):
        convert(path, ACTIONS | {"carry_state": True})
