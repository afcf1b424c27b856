"""The real C# of PolicyRunner, compiled with no ML-Agents. The engine under it is a stand-in that echoes its inputs."""

import json
import subprocess

import numpy as np
import pytest

from tests.unity_templates import csharp

ENGINES = ["barracuda-3.0.0", "sentis-2.1.0", "inference-engine-2.2.1"]


@pytest.fixture
def run(compiled, tmp_path):
    def calls_of(runtime, shapes, repeats, calls, **options):
        model = csharp.toy_model(shapes, repeats, integers=["discrete_actions"]).decode()
        (tmp_path / "script.json").write_text(json.dumps({"model": model, "calls": calls, **options}))
        command = [csharp.DOTNET, compiled(None, editor=False, runtime=runtime), "-policy", tmp_path / "script.json"]
        done = subprocess.run(command, capture_output=True, text=True, env=csharp.environment())
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return calls_of


@pytest.mark.parametrize("runtime", ENGINES)
def test_images_and_masks_reach_the_graph_as_given(run, runtime):
    images = np.arange(48).reshape(2, 24).tolist()
    call = {"agents": [7, 3], "observations": [[[0], image] for image in images], "allowed": [[False, True], None]}
    shapes = {"obs_0": [1], "obs_1": [3, 4, 2], "action_masks": [2]}
    (actions,), _ = run(runtime, shapes, {"continuous_actions": "obs_1", "discrete_actions": "action_masks"}, [call])
    assert actions == [{"Continuous": images[0], "Discrete": [0, 1]}, {"Continuous": images[1], "Discrete": [1, 1]}]


@pytest.mark.parametrize("runtime", ENGINES)
def test_each_agent_keeps_its_own_memory_until_its_episode_ends(run, runtime):
    """The toy remembers its last observation, and acts out its memory."""
    calls = [
        {"agents": [1, 2], "observations": [[[10, 11]], [[20, 21]]]},
        {"agents": [2, 3, 1], "observations": [[[22, 23]], [[30, 31]], [[12, 13]]]},
        {"ended": [2], "agents": [1, 2], "observations": [[[0, 0]], [[0, 0]]]},
    ]
    repeats = {"deterministic_continuous_actions": "recurrent_in", "recurrent_out": "obs_0"}
    steps, _ = run(runtime, {"obs_0": [2], "recurrent_in": [1, 2]}, repeats, calls, deterministic=True)
    remembered = [[agent["Continuous"] for agent in step] for step in steps]
    assert remembered == [[[0, 0], [0, 0]], [[20, 21], [0, 0], [10, 11]], [[12, 13], [0, 0]]]


def test_the_noise_is_standard_normal(run):
    call = {"agents": [0], "observations": [[]]}
    steps, _ = run(ENGINES[1], {"epsilon": [5000]}, {"continuous_actions": "epsilon"}, [call, call])
    first, second = (np.array(step[0]["Continuous"]) for step in steps)
    np.testing.assert_allclose(np.quantile(first, [0.025, 0.16, 0.5, 0.84, 0.975]), [-1.96, -1, 0, 1, 1.96], atol=0.12)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("shapes", "output", "message"),
    [
        ({"obs_0": [3]}, "continuous_actions", "takes 3 values for obs_0, not 2"),
        ({"obs_1": [2]}, "continuous_actions", "takes obs_1, but 1 sensors were given"),
        ({"input": [2]}, "continuous_actions", "has an input input"),
        ({"obs_0": [2]}, "logits", "has no output continuous_actions"),
    ],
)
def test_a_misfit_is_named(run, shapes, output, message):
    _, errors = run(ENGINES[1], shapes, {output: next(iter(shapes))}, [{"agents": [0], "observations": [[[1, 2]]]}])
    assert message in errors
