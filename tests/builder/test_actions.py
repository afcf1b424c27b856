import itertools

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError
from bridge.policy import Continuous, Discrete, Input, Network, Policy
from bridge.policy.steps import action_mapping
from tests.policies import File, simple_policy

DRAWS = 20_000


@pytest.fixture
def file_of(tmp_path):
    """A file whose observation is the heads' parameters."""

    def file_of(*heads, network=None, policy=None, **keys):
        inputs = (Input((sum(head.width for head in heads),)),)
        made = Policy(inputs=inputs, network=network or Network([nn.Identity()]), heads=heads, **(policy or {}))
        bridge.convert(made, tmp_path / "m.onnx", **keys)
        return File(tmp_path / "m.onnx")

    return file_of


def test_choices_follow_torchs_categorical_and_obey_masks_over_negative_logits(file_of):
    logits, mask = torch.tensor([-3.0, -2.0, -1.0, -0.5, -41.0, -40.0]), torch.tensor([1, 1, 1, 0, 1, 1])
    outputs = file_of(Discrete((4, 2)))(logits.repeat(DRAWS, 1), action_masks=mask.repeat(DRAWS, 1))
    for chosen, own in zip(
        outputs["discrete_actions"].T, logits.masked_fill(mask == 0, -torch.inf).split(4), strict=True
    ):
        wanted = torch.distributions.Categorical(logits=own).probs
        np.testing.assert_allclose(np.bincount(chosen, minlength=len(own)) / DRAWS, wanted, atol=0.012)
    assert 3 not in outputs["discrete_actions"][:, 0]
    assert (outputs["deterministic_discrete_actions"] == [2, 1]).all()


def test_masks_hold_against_vast_q_values(file_of):
    outputs = file_of(Discrete((3,), samples=False))([[-1e12, 5e11, -2e12]], action_masks=[[1, 0, 1]])
    assert outputs["discrete_actions"].tolist() == outputs["deterministic_discrete_actions"].tolist() == [[0]]


def test_samples_follow_torchs_squashed_normal(file_of):
    head = Continuous(
        1, "head", log_std_range=(-2, -0.5), squash=nn.Tanh(), mapping=action_mapping(10, 20, rescale=True, clip=False)
    )
    outputs = file_of(head)(np.tile([0.4, 3.0], (DRAWS, 1)))
    steps = [torch.distributions.TanhTransform(), torch.distributions.AffineTransform(15, 5)]
    wanted = torch.distributions.TransformedDistribution(torch.distributions.Normal(0.4, np.exp(-0.5)), steps)
    levels = torch.linspace(0.05, 0.95, 10)
    np.testing.assert_allclose(
        (outputs["continuous_actions"] < wanted.icdf(levels).numpy()).mean(0), levels, atol=0.012
    )
    np.testing.assert_allclose(outputs["deterministic_continuous_actions"], 15 + 5 * np.tanh(0.4), rtol=1e-6)


def test_deterministic_puts_the_greedy_action_on_both_outputs(file_of):
    file = file_of(Discrete((2,)), Continuous(1, "head"), deterministic=True)
    outputs = file([[0, 0.1, 7, 1]])
    assert "epsilon" not in file.shapes
    assert outputs["continuous_actions"].tolist() == outputs["deterministic_continuous_actions"].tolist() == [[7]]
    assert outputs["discrete_actions"].tolist() == outputs["deterministic_discrete_actions"].tolist() == [[1]]


def test_flattened_branches_are_undone_under_masks(file_of):
    random, joint = np.random.default_rng(0), np.array(list(itertools.product(range(3), range(2), range(4))))
    scores = np.round(random.standard_normal((300, 24)) - 5)  # Rounded, so that there are ties.
    masks = random.random((300, 9)) < 0.5
    masks[:, [1, 3, 8]] = True
    allowed = masks[:, joint + [0, 3, 5]].all(2)  # noqa: RUF005
    outputs = file_of(Discrete((24,)), actions={"branches": [3, 2, 4]})(scores, action_masks=masks)
    assert (outputs["deterministic_discrete_actions"] == joint[np.where(allowed, scores, -99).argmax(1)]).all()
    assert np.take_along_axis(masks, outputs["discrete_actions"] + [0, 3, 5], 1).all()


class Avoids(nn.Module):
    """Never repeats its last choice, and adds its last continuous action to its mean."""

    def forward(self, inputs, state, previous):
        return inputs[0] + previous * torch.tensor([1.0, -100, -100, -100]), None


@pytest.mark.parametrize("mode", ["", "deterministic_"])
def test_the_previous_action_is_the_one_that_unity_used(file_of, mode):
    heads = Continuous(1, torch.zeros(1)), Discrete((3,))
    file = file_of(*heads, network=Avoids(), policy={"initial_action": torch.tensor([0.0, 1, 0, 0])})
    memory, total, last = np.zeros((50, *file.shapes["recurrent_in"])), 0, np.zeros((50, 1))
    for _ in range(6):
        noise = file.random.standard_normal((50, *file.shapes["epsilon"]))
        outputs = file(np.ones((50, 4)), recurrent_in=memory, epsilon=noise)
        total = total + 1 + (0 if mode else noise[:, :1])
        np.testing.assert_allclose(outputs[f"{mode}continuous_actions"], total, atol=1e-4)
        assert (outputs[f"{mode}discrete_actions"] != last).all()
        memory, last = outputs["recurrent_out"], outputs[f"{mode}discrete_actions"]


def test_the_profiles_bounds_clip_a_policy_that_has_none(file_of):
    outputs = file_of(Continuous(2), actions={"low": -1, "high": [1, 3]})([[-5, 5]])
    assert outputs["continuous_actions"].tolist() == [[-1, 3]]


@pytest.mark.parametrize(
    ("head", "actions", "message"),
    [
        (Discrete((27,)), {"branches": [3, 3, 2]}, r"branches \[3, 3, 2\].* branches \[27\]"),
        (Discrete((3, 2)), {"branches": [2, 3]}, "do not fit"),
        (Discrete((3,)), {"branches": []}, "do not fit"),
        (Continuous(2), {"branches": [2]}, "do not fit"),
        (Continuous(2), {"continuous": 3}, "has 3 continuous.* has 2 continuous"),
        (Continuous(2), {"low": [0, 0, 0]}, "3 values"),
        (Continuous(2), {"low": 1, "high": 0}, "must not be above"),
        (Continuous(1, bounds=(np.array([-2]), np.array([2]))), {"high": 1}, r"trained with \[2\]"),
    ],
)
def test_actions_that_do_not_fit_are_refused(head, actions, message):
    with pytest.raises(InputError, match=message):
        bridge.build(simple_policy([head]), actions=actions)
