"""The strength of the parity check, pinned by files that it must reject. Module and file are numpy functions here."""

import contextlib

import numpy as np
import pytest

from bridge.checks.parity import ParitySubject, ReferenceEpisode, check_episode, check_parity

CONTINUOUS, GREEDY = "continuous_actions", "deterministic_continuous_actions"
DISCRETE, MEMORY = "deterministic_discrete_actions", "recurrent_out"
SHAPES = {"obs_0": (3,), "action_masks": (3,), "recurrent_in": (1, 3), "epsilon": (3,)}


def policy(feed):
    """A recurrent policy with both kinds of action. Returns its outputs and its scores."""
    state = np.tanh(feed["obs_0"] + 0.5 * feed["recurrent_in"][:, 0])
    scores = np.where(feed["action_masks"] > 0, feed["obs_0"], -1e30)
    outputs = {CONTINUOUS: state + feed["epsilon"], GREEDY: state, MEMORY: state[:, None]}
    return outputs | {DISCRETE: scores.argmax(1)[:, None]}, [scores]


def examples(random, scales):
    return [(random.standard_normal((len(scales), 3)) * scales[:, None]).astype(np.float32)]


def subject(run_file):
    return ParitySubject(run_file, policy, lambda seed: contextlib.nullcontext(), examples, SHAPES, (3,))


def faithful(feed):
    return policy(feed)[0]


def with_input(name, change):
    return lambda feed: faithful(feed | {name: change(feed[name])})


def with_output(name, change):
    return lambda feed: faithful(feed) | {name: change(faithful(feed)[name])}


WRONG_FILES = {
    "an action off by three times the tolerance": with_output(GREEDY, lambda x: x + 3e-4),
    "a memory off by three times the tolerance": with_output(MEMORY, lambda x: x + 3e-4),
    "memory that is not read": with_input("recurrent_in", np.zeros_like),
    "memory of another agent": with_input("recurrent_in", lambda x: np.roll(x, 1, axis=0)),
    "masks that are not read": with_input("action_masks", np.ones_like),
    "noise that is not read": with_input("epsilon", np.zeros_like),
    "noise a hundredth too wide": with_input("epsilon", lambda x: x * 1.01),
    "a clip that only huge observations reach": with_input("obs_0", lambda x: x.clip(-200, 200)),
    "a fault with a single agent": with_output(GREEDY, lambda x: x if len(x) > 1 else -x),
    "a fault in the last agent of many": with_output(GREEDY, lambda x: np.vstack([x[:19], 0 * x[19:]])),
    "NaN": with_output(GREEDY, lambda x: np.where(x > 0.9, np.nan, x)),
    "a missing axis": with_output(DISCRETE, np.ravel),
}


@pytest.mark.parametrize("name", WRONG_FILES)
def test_parity_rejects(name):
    assert [finding.code for finding in check_parity(subject(WRONG_FILES[name]))] == ["parity-mismatch"]


def test_parity_accepts_rounding():
    assert check_parity(subject(with_output(GREEDY, lambda x: x + 5e-5))) == []


def test_parity_tries_recorded_observations_too():
    wrong_at_seven = subject(with_input("obs_0", lambda x: np.where(x == 7, 0, x)))
    recorded = np.ones((45, 3), np.float32)
    recorded[-1] = 7
    assert check_parity(wrong_at_seven) == []
    assert [finding.code for finding in check_parity(wrong_at_seven, [recorded])] == ["parity-mismatch"]


def played():
    (observations,) = examples(np.random.default_rng(5), np.ones(6))
    masks = np.tile([0, 1, 1], (6, 1))
    state, states = np.zeros(3), []
    for observation in observations:
        state = np.tanh(observation + 0.5 * state)
        states.append(state)
    choices = 1 + observations[:, 1:].argmax(1)[:, None]
    return ReferenceEpisode("the original", [observations], np.array(states), choices, masks)


def test_an_episode_is_replayed_with_the_files_own_memory():
    assert check_episode(subject(faithful), played()) == []
    (finding,) = check_episode(subject(with_output(MEMORY, np.zeros_like)), played())
    assert finding.code == "reference-mismatch"
    assert "at step 1" in finding.message


@pytest.mark.parametrize("name", ["an action off by three times the tolerance", "masks that are not read"])
def test_an_episode_rejects(name):
    assert [finding.code for finding in check_episode(subject(WRONG_FILES[name]), played())] == ["reference-mismatch"]
