"""Graphs with the names and shapes of Sample Factory's exporter, against the torch layers that they came from."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.sources.onnx.playing import CHOSEN, GREEDY, assert_close, assert_drawn_from, convert, export, normal, play


def recurrent_step(core, head, obs, state):
    """The state is flat: layer by layer, h and then c."""
    layers = state.view(len(obs), core.num_layers, -1).permute(1, 0, 2)
    lstm = isinstance(core, nn.LSTM)
    scaled = ((obs - 0.5) / 2).clamp(-5, 5)[None]
    features, after = core(scaled, tuple(part.contiguous() for part in layers.chunk(2, 2)) if lstm else layers)
    after = torch.cat(after, 2) if lstm else after
    return head(features[0]).chunk(2, 1)[0], after.permute(1, 0, 2).reshape(len(obs), -1)


@pytest.mark.parametrize(("kind", "size", "dynamo"), [(nn.GRU, 12, True), (nn.LSTM, 24, False)])
def test_recurrent_graph_fixed_at_one_agent(kind, size, dynamo, tmp_path):
    layers, inputs = [kind(5, 6, 2), nn.Linear(6, 4)], {"obs": torch.zeros(1, 5), "rnn_states": torch.zeros(1, size)}
    outputs = ["output_actions", "output_rnn_states"]
    file, codes = convert(export(tmp_path / "m.onnx", recurrent_step, layers, inputs, outputs, dynamo=dynamo))
    assert codes == {"memory-not-reset"}
    steps, state = normal(5, 3, 5) * 8, torch.zeros(3, size)
    for observations, got in zip(steps, play(file, steps, GREEDY), strict=True):
        expected, state = recurrent_step(*layers, torch.tensor(observations), state)
        assert_close(got, expected)


def test_sampled_tuple_of_both_kinds(tmp_path):
    def act(head, obs):
        logits, mean, log_std = head(obs).split([3, 2, 2], 1)
        index = torch.multinomial(logits.softmax(1), 1, True)
        return torch.cat([index, torch.normal(mean, log_std.exp().clamp(1e-4, 1e4))], 1)

    head = nn.Linear(5, 7)
    file, _ = convert(export(tmp_path / "m.onnx", act, [head], {"obs": torch.zeros(1, 5)}, ["output_actions"], True))
    x, noise = normal(6, 5), normal(6, 8, seed=1)
    logits, mean, log_std = head(torch.tensor(x)).detach().split([3, 2, 2], 1)
    assert_close(file(x, epsilon=noise)["continuous_actions"], mean + torch.tensor(noise[:, 6:]) * log_std.exp())
    assert_drawn_from(file, x[:1], logits[0].softmax(0))


def test_dict_observations_and_masks(tmp_path):
    def act(head, goal, mask, body):
        shares = (head(torch.cat([body, goal], 1)) + (mask == 0) * -1e9).softmax(-1) * mask
        return (shares / (shares.sum(-1, keepdim=True) + 1e-13)).argmax(-1).int()

    head = nn.Linear(5, 4)
    inputs = {"goal": torch.zeros(1, 2), "action_mask": torch.ones(1, 4, dtype=torch.int8), "body": torch.zeros(1, 3)}
    path = export(tmp_path / "m.onnx", act, [head], inputs, ["output_actions"], True)
    file, codes = convert(path, observations=[{"shape": [3], "key": "body"}, {"shape": [2], "key": "goal"}])
    assert not codes
    # Scores this far apart leave no probability to tell the allowed actions apart.
    x, masks = normal(50, 5) * 1000, (normal(50, 4, seed=1) > 0) | np.eye(4, dtype=bool)[3]
    expected = act(head, torch.tensor(x[:, 3:]), torch.tensor(masks), torch.tensor(x[:, :3]))
    assert file(x[:, :3], x[:, 3:], action_masks=masks)[CHOSEN][:, 0].tolist() == expected.tolist()
