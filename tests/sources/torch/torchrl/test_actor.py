"""Converted TorchRL policies against TorchRL's own, live."""

import random

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import AddStateIndependentNormalScale, CompositeDistribution, NormalParamExtractor
from tensordict.nn import TensorDictModule as Keyed
from tensordict.nn import TensorDictSequential as Chain
from torch import nn
from torchrl import data as specs
from torchrl import envs, modules
from torchrl.envs.utils import ExplorationType, set_exploration_type, step_mdp
from torchrl.modules import MLP, ProbabilisticActor

from bridge.errors import InputError, MissingKeyError

DRAWS = 6000


def act(policy, data, kind=ExplorationType.DETERMINISTIC):
    with torch.no_grad(), set_exploration_type(kind):
        return policy(data.clone())


def batch(x, key="observation", **more):
    return TensorDict({key: x, **more}, [len(x)])


def assert_same_draws(ours, theirs):
    """Two-sample Kolmogorov-Smirnov for each action, at about one false alarm in a million."""
    for a, b in zip(np.sort(ours, 0).T, np.sort(theirs, 0).T, strict=True):
        points = np.concatenate([a, b]) + 1e-4
        gap = np.abs(np.searchsorted(a, points) - np.searchsorted(b, points)).max() / DRAWS
        assert gap < 2.7 * (2 / DRAWS) ** 0.5


def random_head(rng, kind, width):
    """The number of actions, and a head that reads `features`."""
    size = rng.randint(2, 4)
    cells, activation = [rng.randint(4, 12)] * rng.randint(0, 2), rng.choice([nn.Tanh, nn.ReLU, nn.ELU, nn.SiLU])
    low = -torch.rand(size) * 3
    bounds = rng.choice([{}, {"low": -2.0, "high": 3.0}, {"low": low, "high": low + 0.5 + torch.rand(size) * 3}])

    def net(outputs, *more, keys):
        layers = MLP(width, outputs, num_cells=cells, activation_class=activation)
        return Keyed(nn.Sequential(layers, *more), ["features"], keys)

    def actor(body, keys, kind, **options):
        logs = rng.random() < 0.5
        return ProbabilisticActor(
            body, keys, distribution_class=kind, distribution_kwargs=options, return_log_prob=logs
        )

    if kind in ("tanh", "normal"):
        free, keys = rng.random() < 0.5, ["loc", "scale"]
        spread = AddStateIndependentNormalScale(size, init_value=-0.5) if free else NormalParamExtractor()
        body = net(size * (1 if free else 2), spread, keys=keys)
        if kind == "normal":
            return size, actor(body, keys, modules.IndependentNormal)
        return size, actor(body, keys, modules.TanhNormal, tanh_loc=rng.random() < 0.5, **bounds)
    if kind == "delta":
        return size, actor(net(size, keys=["param"]), ["param"], modules.TanhDelta, **bounds)
    if kind == "plain":
        return size, Chain(net(size, keys=["raw"]), modules.TanhModule(["raw"], ["action"], **bounds))
    if kind == "categorical":
        chosen = rng.choice([torch.distributions.Categorical, modules.OneHotCategorical, modules.Ordinal])
        keys = {"scores" if chosen is modules.Ordinal else "logits": "logits"}
        return size, actor(net(size, keys=["logits"]), keys, chosen)
    if kind == "masked":
        chosen = rng.choice([modules.MaskedCategorical, modules.MaskedOneHotCategorical])
        return size, actor(net(size, keys=["logits"]), {"logits": "logits", "mask": "allowed"}, chosen)
    spec = rng.choice([specs.OneHot, specs.Categorical])(size)
    mask = "allowed" if kind == "masked_q" else None
    return size, modules.QValueActor(net(size, keys=["action_value"]), spec=spec, action_mask_key=mask)


HEADS = ["tanh", "tanh", "normal", "delta", "plain", "categorical", "masked", "q", "masked_q"]


def random_policy(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shapes = rng.choice([{"observation": 5}, {("agent", "seen"): 7}, {"speed": 3, ("senses", "rays"): 6}])
    keys, width = list(shapes), rng.randint(4, 9)
    steps = [
        envs.ObservationNorm(torch.randn(size), torch.rand(size) + 0.5, [key], standard_normal=rng.random() < 0.5)
        for key, size in shapes.items()
        if rng.random() < 0.5
    ]
    steps.append(Keyed(MLP(sum(shapes.values()), width, num_cells=[8]), keys, ["features"]))
    if cell := rng.choice([None, modules.LSTMModule, modules.GRUModule]):
        options = {"num_layers": rng.randint(1, 2), "python_based": rng.random() < 0.3}
        steps.append(cell(width, width, in_key="features", out_key="features", **options))
    kind = HEADS[seed % len(HEADS)]
    size, head = random_head(rng, kind, width)
    policy = Chain(*steps, head)
    for weight in policy.parameters():
        weight.data *= 2
    return policy, shapes, kind, size


@pytest.mark.parametrize("seed", range(2 * len(HEADS)))
def test_a_random_policy_acts_and_draws_as_in_torchrl(convert, seed):
    policy, shapes, kind, size = random_policy(seed)
    names = [key if isinstance(key, str) else ".".join(key) for key in shapes]
    # The sensors are in another order than the policy reads them.
    sensors = [{"shape": [width], "key": name} for name, width in zip(names, shapes.values(), strict=True)][::-1]
    file = convert(policy, {"observations": sensors if len(shapes) > 1 else None})
    output = "continuous_actions" if kind in ("tanh", "normal", "delta", "plain") else "discrete_actions"

    def actions(data):
        action = data["action"].reshape(len(data), -1)
        return (action.argmax(1, True) if output == "discrete_actions" and action.shape[1] > 1 else action).numpy()

    def ours(data, memory):
        masks = {"action_masks": data["allowed"]} if "masked" in kind else {}
        return file(*(data[key] for key in reversed(shapes)), **masks, **memory)

    data, memory = TensorDict(batch_size=[5]), {}
    for step in range(6):
        starting = torch.tensor([step == 0] * 4 + [step in (0, 3)])
        data.update({key: torch.randn(5, width) * 2 for key, width in shapes.items()})
        data.update({"is_init": starting[:, None], "allowed": torch.rand(5, size).argsort() > 0})
        memory = {name: values * ~starting.numpy()[:, None, None] for name, values in memory.items()}
        before, theirs, got = (data.clone(), memory), act(policy, data), ours(data, memory)
        np.testing.assert_allclose(got[f"deterministic_{output}"], actions(theirs), rtol=1e-4, atol=1e-4)
        if "recurrent_out" in got:
            data, memory = step_mdp(theirs, keep_other=False), {"recurrent_in": got["recurrent_out"]}

    many = before[0][[0] * DRAWS]
    drawn = ours(many, {name: values[[0] * DRAWS] for name, values in before[1].items()})[output]
    assert_same_draws(drawn, actions(act(policy, many, ExplorationType.RANDOM)))


def gaussian(kind=modules.TanhNormal, key="observation", **options):
    body = Keyed(nn.Sequential(MLP(4, 4, num_cells=[8]), NormalParamExtractor()), [key], ["loc", "scale"])
    return ProbabilisticActor(body, ["loc", "scale"], distribution_class=kind, **options)


def bounded():
    return specs.Bounded(torch.tensor([-0.3, 0.0]), torch.tensor([0.1, 0.7]), (2,))


def with_critic():
    common = Keyed(MLP(4, 4, num_cells=[]), ["observation"], ["hidden"])
    return modules.ActorValueOperator(
        common, gaussian(key="hidden"), modules.ValueOperator(nn.Linear(4, 1), ["hidden"])
    )


CONTINUOUS = {
    "safe": lambda: gaussian(modules.IndependentNormal, spec=bounded(), safe=True),
    "squashed later": lambda: Chain(
        gaussian(modules.IndependentNormal), modules.TanhModule(["action"], spec=bounded())
    ),
    "safe actor": lambda: modules.Actor(MLP(4, 2, num_cells=[8]), spec=bounded(), safe=True),
    "with a critic": with_critic,
    "with a privileged critic": lambda: Chain(gaussian(), modules.ValueOperator(nn.Linear(9, 1), ["state"])),
    "composed transforms": lambda: Chain(
        envs.Compose(
            envs.ObservationNorm(1.0, 2.0, ["observation"]), envs.ClipTransform(["observation"], low=-1, high=2)
        ),
        gaussian(),
    ),
    "compiled": lambda: torch.compile(gaussian(), backend="eager"),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_what_surrounds_a_distribution_is_kept(convert, name):
    policy = CONTINUOUS[name]()
    file, x = convert(policy), torch.randn(20, 4) * 3
    policy = getattr(policy, "_orig_mod", policy)
    theirs = act(policy, batch(x, state=torch.zeros(20, 9)))["action"]
    np.testing.assert_allclose(file(x)["deterministic_continuous_actions"], theirs, atol=1e-4)
    many = batch(x[[0] * DRAWS], state=torch.zeros(DRAWS, 9))
    drawn = act(policy, many, ExplorationType.RANDOM)["action"]
    assert_same_draws(file(many["observation"])["continuous_actions"], drawn.numpy())


@pytest.mark.parametrize("noise", [modules.AdditiveGaussianModule, modules.OrnsteinUhlenbeckProcessModule])
def test_exploration_noise_is_left_out(convert, noise):
    policy, x = Chain(modules.Actor(MLP(4, 2, num_cells=[8])), noise(bounded())), torch.randn(20, 4) * 3
    np.testing.assert_allclose(convert(policy)(x)["continuous_actions"], act(policy, batch(x))["action"], atol=1e-4)


class Atoms(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = MLP(4, (5, 3), num_cells=[8])

    def forward(self, x):
        return self.net(x * 3).log_softmax(-2)


DISCRETE = {
    "epsilon": lambda: Chain(
        modules.QValueActor(MLP(4, 3, num_cells=[8]), spec=specs.OneHot(3)), modules.EGreedyModule(specs.OneHot(3))
    ),
    "noisy": lambda: modules.QValueActor(
        MLP(4, 3, num_cells=[8], layer_class=modules.NoisyLinear), spec=specs.OneHot(3)
    ),
    "distributional": lambda: modules.DistributionalQValueActor(
        Atoms(), torch.linspace(-2, 5, 5), spec=specs.OneHot(3)
    ),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_q_value_actors_are_greedy(convert, name):
    policy, x = DISCRETE[name](), torch.randn(50, 4) * 3
    assert (convert(policy)(x)["discrete_actions"][:, 0] == act(policy, batch(x))["action"].argmax(1).numpy()).all()


def test_several_one_hots_become_branches(convert):
    values = Keyed(MLP(4, 5, num_cells=[8]), ["observation"], ["action_value"])
    policy, x = Chain(values, modules.QValueModule("mult_one_hot", var_nums=[2, 3])), torch.randn(30, 4) * 3
    theirs = torch.stack([part.argmax(1) for part in act(policy, batch(x))["action"].split([2, 3], 1)], 1)
    assert (convert(policy)(x)["discrete_actions"] == theirs.numpy()).all()


def test_a_composite_distribution_gives_both_kinds_of_action(convert):
    move = Keyed(
        nn.Sequential(nn.Linear(4, 4), NormalParamExtractor()),
        ["observation"],
        [("params", "move", "loc"), ("params", "move", "scale")],
    )
    fire = Keyed(nn.Linear(4, 3), ["observation"], [("params", "fire", "logits")])
    options = {
        "distribution_map": {"move": modules.TanhNormal, "fire": torch.distributions.Categorical},
        "name_map": {"move": ("action", "move"), "fire": ("action", "fire")},
    }
    policy = ProbabilisticActor(
        Chain(move, fire), ["params"], distribution_class=CompositeDistribution, distribution_kwargs=options
    )
    x = torch.randn(20, 4)
    got, theirs = convert(policy)(x), act(policy, batch(x))["action"]
    np.testing.assert_allclose(got["deterministic_continuous_actions"], theirs["move"], atol=1e-4)
    assert (got["deterministic_discrete_actions"][:, 0] == theirs["fire"].numpy()).all()


def test_pixels_and_lazy_layers(convert):
    net = modules.DuelingCnnDQNet(
        3, cnn_kwargs={"num_cells": [4], "kernel_sizes": [3], "strides": [2]}, mlp_kwargs={"num_cells": [8]}
    )
    policy, x = modules.QValueActor(net, in_keys=["pixels"], spec=specs.Categorical(3)), torch.rand(20, 3, 9, 11)
    theirs = act(policy, batch(x * 255, "pixels"))["action"]
    file = convert(policy, {"observations": [{"shape": [3, 9, 11], "range": [0, 255]}]})
    assert (file(x)["discrete_actions"][:, 0] == theirs.numpy()).all()


def team(**options):
    net = nn.Sequential(modules.MultiAgentMLP(4, 4, 3, num_cells=8, depth=1, **options), NormalParamExtractor())
    keys, low = [("agents", "loc"), ("agents", "scale")], -torch.rand(3, 2)
    return ProbabilisticActor(
        Keyed(net, [("agents", "observation")], keys),
        keys,
        [("agents", "action")],
        distribution_class=modules.TanhNormal,
        distribution_kwargs={"low": low, "high": low + 2},
    )


@pytest.mark.parametrize(("shared", "agent"), [(True, 1), (False, 2)])
def test_one_agent_of_a_team(convert, shared, agent):
    policy, x = team(centralized=False, share_params=shared), torch.randn(6, 3, 4)
    theirs = act(policy, batch(x, ("agents", "observation")))["agents", "action"][:, agent]
    got = convert(policy, agent=agent)(x[:, agent])
    np.testing.assert_allclose(got["deterministic_continuous_actions"], theirs, atol=1e-4)


def test_own_memory_that_reads_is_init(convert):
    class Memory(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.start = nn.GRUCell(4, 2), nn.Parameter(torch.randn(2))

        def forward(self, x, h, is_init):
            h = self.cell(x, torch.where(is_init, self.start, h))
            return h, h

    policy = Keyed(Memory(), ["observation", "h", "is_init"], ["action", ("next", "h")])
    with pytest.raises(MissingKeyError, match="keeps h from step to step"):
        convert(policy)
    file, h, memory = convert(policy, state=["batch", 2]), torch.zeros(1, 2), {}
    for step, x in enumerate(torch.randn(4, 1, 4)):
        h, got = act(policy, batch(x, h=h, is_init=torch.tensor([[step == 0]])))["action"], file(x, **memory)
        np.testing.assert_allclose(got["continuous_actions"], h, atol=1e-4)
        memory = {"recurrent_in": got["recurrent_out"]}


def test_only_a_mask_is_read_as_booleans(convert):
    net, x, seen = nn.Linear(8, 2), torch.randn(9, 4), torch.rand(9, 4) > 0.5
    body = Keyed(lambda x, seen: torch.cat([x, (~seen).float()], 1), ["masked_position", "ray_mask"], ["both"])
    policy = Chain(body, Keyed(net, ["both"], ["action"]))
    file = convert(
        policy, {"observations": [{"shape": [4], "key": "masked_position"}, {"shape": [4], "key": "ray_mask"}]}
    )
    theirs = act(policy, batch(x, "masked_position", ray_mask=seen))["action"]
    np.testing.assert_allclose(file(x, seen.float())["continuous_actions"], theirs, atol=1e-4)


def test_a_truncated_normal_has_only_its_deterministic_action(convert):
    policy, x = gaussian(modules.TruncatedNormal), torch.randn(20, 4)
    with pytest.raises(MissingKeyError, match="TruncatedNormal") as error:
        convert(policy)
    assert list(error.value.keys) == ["deterministic"]
    got = convert(policy, {"deterministic": True})(x)["continuous_actions"]
    np.testing.assert_allclose(got, act(policy, batch(x))["action"], atol=1e-4)


def test_a_draw_that_cannot_be_reached_is_reported(convert):
    policy = Chain(gaussian(), Keyed(lambda action, x: action * x[:, :2], ["action", "observation"], ["action"]))
    assert "greedy-only" in convert(policy).codes


def sparse():
    logits = Keyed(nn.Linear(4, 3), ["observation"], ["logits"])
    return ProbabilisticActor(logits, ["logits", "indices"], distribution_class=modules.MaskedCategorical)


def renumbered():
    return Chain(DISCRETE["noisy"](), Keyed(lambda action: action.flip(-1), ["action"], ["action"]))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: team(centralized=True, share_params=True), "centralized"),
        (lambda: team(centralized=False, share_params=False), "agent: ...  # 0 to 2"),
        (lambda: Chain(envs.VecNormV2(["observation"]), gaussian()), "to_observation_norm"),
        (lambda: Chain(envs.CatFrames(2, -1, ["observation"]), gaussian()), "frame_stack"),
        (lambda: Keyed(MLP(4, 2), ["a", "b"], ["action"]), "key: a}, {shape: ..., key: b}"),
        (lambda: Keyed(nn.Linear(4, 2), ["observation"], ["logits"]), "outputs: {logits: "),
        (lambda: Chain(lambda data: data.apply(torch.neg), gaussian()), "does not declare which keys"),
        (sparse, "list of indices"),
        (renumbered, "changes its chosen action"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(convert, build, words):
    with pytest.raises(InputError, match=words):
        convert(build())


def test_a_live_policy_is_left_as_it_was(convert):
    policy, shapes, *_ = random_policy(3)
    before, numbers = {name: value.clone() for name, value in policy.state_dict().items()}, torch.get_rng_state()
    convert(policy, {"observations": [{"shape": [size]} for size in shapes.values()]})
    assert all(part.training for part in policy.modules()) and torch.equal(numbers, torch.get_rng_state())
    assert all(torch.equal(value, before[name]) for name, value in policy.state_dict().items())
