"""`layers` with heads, the drafts of it, and statistics that were saved with the weights."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import bridge
from bridge.errors import InputError, MissingKeyError
from bridge.init import draft_profile
from tests.policies import File
from tests.sources.torch import networks
from tests.sources.torch.networks import X, mlp, two_hidden
from tests.sources.torch.offers import filled, offered, paste

TRUNK = [{"linear": "trunk"}, "ReLU"]
MLP = {"layers": [{"linear": 0}, "Tanh", {"linear": 2}], "outputs": "actions"}


def with_heads(**widths):
    net = nn.ModuleDict({"trunk": nn.Linear(4, 16)} | {name: nn.Linear(16, size) for name, size in widths.items()})
    return net, {name: net[name](net.trunk(X).relu()).detach() for name in widths}


def asked(convert, path, **source):
    with pytest.raises(MissingKeyError) as error:
        convert(path, **source)
    return offered(error.value)


@pytest.mark.parametrize(("last", "outputs"), [([], "logits"), (["Softmax"], "probs"), (["LogSoftmax"], "logits")])
def test_a_head_for_each_branch(convert, save, last, outputs):
    net, theirs = with_heads(move=3, turn=2)
    heads = {"heads": [[{"linear": name}, *last] for name in theirs]}
    file = convert(save(net), layers=[*TRUNK, heads], outputs=outputs)
    assert ([y.argmax(1).numpy() for y in theirs.values()] == file(X)["deterministic_discrete_actions"].T).all()
    share = (file(X[[0] * 8000])["discrete_actions"][:, 0] == 0).mean()
    assert share == pytest.approx(theirs["move"][0].softmax(0)[0].item(), abs=0.025)


@pytest.mark.parametrize("outputs", [["mean", "log_std"], "mean_log_std"])
def test_a_head_for_the_mean_and_one_for_the_spread(convert, save, outputs):
    net, theirs = with_heads(mu=2, spread=2)
    heads = {"heads": [{"linear": "mu"}, [{"linear": "spread"}, "Tanh", {"scale": 2, "offset": -1}]]}
    got = convert(save(net), layers=[*TRUNK, heads], outputs=outputs)(X, epsilon=torch.ones(40, 2))
    expected = theirs["mu"] + (2 * theirs["spread"].tanh() - 1).exp()
    np.testing.assert_allclose(got["continuous_actions"], expected, atol=1e-4)


def test_dueling_heads(convert, save):
    net, theirs = with_heads(v=1, a=5)
    heads = {"dueling": {"value": {"linear": "v"}, "advantage": {"linear": "a"}}}
    got = convert(save(net), layers=[*TRUNK, heads], outputs="actions")(X)["continuous_actions"]
    np.testing.assert_allclose(got, theirs["v"] + theirs["a"] - theirs["a"].mean(1, keepdim=True), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "sensor", "words"),
    [
        ([*TRUNK, {"linear": "a"}, {"linear": "b"}], None, "b reads 16 values, and gets 3 from a.*side by side"),
        ([*TRUNK, {"linear": "a"}, {"linear": "b"}], [4], "b reads 16 values, and gets 3 from a"),
        ([{"linear": "a"}, *TRUNK, {"linear": "b"}], None, "trunk reads 4 values, and gets 3 from a"),
        ([*TRUNK, {"heads": [{"linear": "a"}, {"linear": "b"}]}], [5], "gets 5 from the observation"),
        ([*TRUNK, {"dueling": {"value": {"linear": "a"}, "advantage": {"linear": "b"}}}], None, "gives 3 values"),
    ],
)
def test_layers_that_do_not_chain_are_named(convert, save, layers, sensor, words):
    with pytest.raises(InputError, match=words):
        convert(save(with_heads(a=3, b=3)[0]), sensor and {"observations": [{"shape": sensor}]}, layers=layers)


def test_init_drafts_an_mlp_and_leaves_its_activations_blank(save, tmp_path):
    net, path = two_hidden(4, 2, (8, 8), nn.ELU), tmp_path / "p.yaml"
    result = draft_profile(save({"step": 3, "model": net.state_dict()}), path, policy=None, force=False)
    assert result.missing == ("source.layers", "source.outputs", "source.normalizer")
    text = path.read_text()
    for key in ("layers", "outputs", "normalizer"):
        text = text.replace(f"# {key}:", f"{key}:")
    path.write_text(text)
    with pytest.raises(InputError, match=r"source\.layers\[1\] is still blank"):
        bridge.convert(path)
    for answer in ("ELU", "ELU", "Identity", "actions", "none"):
        start = text.index("\n  layers:")
        text = text[:start] + text[start:].replace("...", answer, 1)
    path.write_text(text)
    np.testing.assert_allclose(File(bridge.convert(path).output)(X)["continuous_actions"], net(X).detach(), atol=1e-5)


def test_a_draft_orders_layers_by_size_and_leaves_out_the_critic(convert, save):
    net = nn.ModuleDict({"out": nn.Linear(6, 2), "critic": nn.Linear(6, 1), "fc2": nn.Linear(8, 6)})
    net.update({"fc1": nn.Linear(4, 8), "norm": nn.LayerNorm(8)})
    lines = filled(asked(convert, save(net)), "ReLU", "ReLU", "Tanh", "actions", "none")
    theirs = net.out(net.fc2(net.norm(net.fc1(X)).relu()).relu()).tanh().detach()
    np.testing.assert_allclose(paste(convert, save(net), lines)(X)["continuous_actions"], theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("widths", "kind"), [({"move": 3, "turn": 3}, "heads"), ({"value": 1, "advantage": 4}, "dueling")]
)
def test_a_draft_puts_heads_side_by_side(convert, save, widths, kind):
    assert list(asked(convert, save(with_heads(**widths)[0]))["source"]["layers"][-1]) == [kind]


def test_what_layers_cannot_say_is_not_drafted(convert, save):
    state = {"actor": networks.Recurrent().state_dict(), "critic": mlp().state_dict()}
    assert asked(convert, save(state))["source"] == {"factory": "...", "outputs": "...", "normalizer": "..."}


def test_cleanrls_ppo_is_known_and_only_what_it_never_saves_is_blank(convert, save):
    agent = networks.ContinuousPpo(networks.spaces("Continuous"))
    file = paste(convert, save(agent), filled(asked(convert, save(agent)), "none", -0.3, 0.3))
    theirs = agent.distribution(X)
    got = file(X, epsilon=torch.full((40, 2), 0.1))["continuous_actions"]
    np.testing.assert_allclose(got, (theirs.loc + 0.1 * theirs.scale).clamp(-0.3, 0.3).detach(), atol=1e-5)
    assert not file.codes
    agent.actor_mean = two_hidden(4, 2, (32, 32))
    assert asked(convert, save(agent))["source"]["layers"].count("...") == 2


@pytest.mark.parametrize("heads", [("fc_mean", "fc_logstd"), ("fc_mu",)])
def test_cleanrls_off_policy_actors_are_known_with_their_bounds(convert, save, heads):
    actor = nn.ModuleDict({"fc1": nn.Linear(4, 256), "fc2": nn.Linear(256, 256)})
    actor.update({name: nn.Linear(256, 2) for name in heads})
    actor.register_buffer("action_scale", torch.tensor([2.0, 0.5]))
    actor.register_buffer("action_bias", torch.tensor([1.0, 0.0]))
    path = save((actor.state_dict(), mlp(6, 1).state_dict()))
    file = paste(convert, path, filled(asked(convert, path), "none"))
    features = actor.fc2(actor.fc1(X).relu()).relu()
    raw, noise = actor[heads[0]](features), {}
    if "fc_logstd" in heads:
        raw = raw + (-5 + 0.5 * (2 - -5) * (actor.fc_logstd(features).tanh() + 1)).exp()
        noise = {"epsilon": torch.ones(40, 2)}
    theirs = raw.tanh() * actor.action_scale + actor.action_bias
    np.testing.assert_allclose(file(X, **noise)["continuous_actions"], theirs.detach(), atol=1e-4)


def test_cleanrls_dqn_on_images_is_known(convert, save):
    net = nn.Sequential(
        *atari_convolutions(), nn.ReLU(), nn.Flatten(), nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 5)
    )
    path, x = save(nn.ModuleDict({"network": net})), torch.rand(3, 1, 36, 36)
    lines = filled(asked(convert, path), "none", 36, 36, 255)
    assert lines["source"].pop("outputs") == "q_values"
    got = paste(convert, path, lines, outputs="actions")(x)["continuous_actions"]
    np.testing.assert_allclose(got, net(x).detach(), atol=1e-5)


def atari_convolutions(channels=1):
    return [nn.Conv2d(channels, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3)]


def atari_ppo(channels=1):
    network = nn.Sequential(*atari_convolutions(channels), nn.ReLU(), nn.Flatten(), nn.Linear(64, 512), nn.ReLU())
    parts = {"network": network, "actor": nn.Linear(512, 5), "critic": nn.Linear(512, 1)}
    return parts, nn.Sequential(network, parts["actor"])


def atari_sac():
    conv = nn.Sequential(*atari_convolutions(), nn.Flatten())
    parts = {"conv": conv, "fc1": nn.Linear(64, 512), "fc_logits": nn.Linear(512, 5)}
    return parts, nn.Sequential(conv, nn.ReLU(), parts["fc1"], nn.ReLU(), parts["fc_logits"])


def discrete_ppo():
    critic, actor = (
        nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, size)) for size in (1, 5)
    )
    return {"critic": critic, "actor": actor}, actor


def dqn():
    network = nn.Sequential(nn.Linear(4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 5))
    return {"network": network}, network


def pqn():
    first, second = ([nn.Linear(*sizes), nn.LayerNorm(sizes[1]), nn.ReLU()] for sizes in ((4, 120), (120, 84)))
    network = nn.Sequential(*first, *second, nn.Linear(84, 5))
    return {"network": network}, network


@pytest.mark.parametrize(
    ("make", "meaning"),
    [(atari_ppo, "logits"), (atari_sac, "logits"), (discrete_ppo, "logits"), (dqn, "q_values"), (pqn, "q_values")],
)
def test_cleanrls_discrete_agents_are_drafted_with_their_own_scores(convert, save, make, meaning):
    parts, scores = make()
    x, answers = X, ["none"]
    if make in (atari_ppo, atari_sac):
        x, answers = torch.rand(3, 1, 36, 36), ["none", 36, 36, 255]
    path = save(nn.ModuleDict(parts))
    lines = filled(asked(convert, path), *answers)
    assert lines["source"].pop("outputs") == meaning
    got = paste(convert, path, lines, outputs="actions")(x)["continuous_actions"]
    np.testing.assert_allclose(got, scores(x).detach(), atol=1e-5)


def test_cleanrls_multi_agent_atari_is_not_taken_for_its_plain_one(convert, save):
    parts, _ = atari_ppo(channels=6)
    with pytest.raises(MissingKeyError) as error:
        convert(save(nn.ModuleDict(parts)))
    assert "ppo_atari.py" not in str(error.value)


MEAN, VAR, COUNT = torch.tensor([1.0, -2, 0, 3]), torch.tensor([4.0, 0.01, 1, 9]), torch.tensor(99.0)


@pytest.mark.parametrize("inside", [False, True], ids=["beside the weights", "among them"])
@pytest.mark.parametrize(
    ("saved", "spread"),
    [
        ({"state_preprocessor": {"running_mean": MEAN, "running_variance": VAR, "current_count": COUNT}}, "var"),
        ({"running_mean_std": {"running_mean": MEAN, "running_var": VAR, "count": COUNT}}, "var"),
        ({"obs_norm": {"_mean": MEAN, "_var": VAR, "_std": VAR.sqrt(), "count": COUNT}}, "std"),
        ({"actor_critic": {"obs_mu": MEAN, "obs_sigma": VAR.sqrt()}}, "std"),
    ],
)
def test_saved_statistics_are_seen_and_no_epsilon_or_clip_is_made_up(convert, save, saved, spread, inside):
    net = mlp()
    flat = {f"{group}.{name}": value for group in saved for name, value in saved[group].items()}
    path = save({"model": net.state_dict() | flat} if inside else {"model": net.state_dict(), **saved})
    lines = asked(convert, path, **MLP)
    assert list(lines["source"]["normalizer"]) == ["mean", spread, "epsilon", "clip"]
    file = paste(convert, path, filled(lines, 0.01, 5), **MLP)
    std = VAR.sqrt() + 0.01 if spread == "std" else (VAR + 0.01).sqrt()
    np.testing.assert_allclose(file(X)["continuous_actions"], net(((X - MEAN) / std).clamp(-5, 5)).detach(), atol=1e-4)


def test_naming_the_mean_accounts_for_all_that_belongs_to_it(convert, save):
    net = mlp()
    statistics = {"running_mean": MEAN, "running_var": VAR, "count": COUNT}
    state = {f"{group}.{name}": x for group in ("running_mean_std", "value_mean_std") for name, x in statistics.items()}
    file = convert(save(net.state_dict() | state), **MLP, normalizer={"mean": "running_mean_std.running_mean"})
    np.testing.assert_allclose(file(X)["continuous_actions"], net((X - MEAN) / VAR.sqrt()).detach(), atol=1e-4)


def test_a_sum_of_squares_is_not_offered_as_the_variance(convert, save):
    path = save({"model": mlp().state_dict(), "state_norm": {"n": 99, "mean": MEAN, "S": VAR * 99}})
    assert asked(convert, path, **MLP)["source"]["normalizer"]["var"] == "..."


def test_a_file_beside_the_weights_counts_only_if_it_holds_statistics(convert, save, tmp_path):
    path = save({"model": mlp().state_dict(), "reward_scaler": {"mean": MEAN, "variance": VAR}})
    (tmp_path / "stats.json").write_text('{"length_mean": 3, "length_std": 1}')
    assert "normalizer-unrecorded" in convert(path, **MLP).codes
    (tmp_path / "scaler.pkl").write_bytes(pickle.dumps(SimpleNamespace(mean_=MEAN.numpy(), scale_=VAR.numpy())))
    assert asked(convert, path, **MLP)["source"]["normalizer"]["std"] == "scale_"
