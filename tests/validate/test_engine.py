"""`--in-engine`, against engines that are right, and wrong in several ways."""

import numpy as np
import pytest

from bridge import contract
from bridge.behavior import Behavior, Sensor
from bridge.unity.simulated.responder import Responder
from bridge.validate import validate
from tests.unity.simulated.scripted import ScriptedGame, Team, editor, floats
from tests.validate.models import Graph, codes, linear_model

HYBRID = Behavior((Sensor((1,)),), 1, (2, 3))


class Altered(Responder):
    """An engine whose answers pass through `change(name, rows)`."""

    def __init__(self, change):
        super().__init__()
        self._change = change

    def _run(self, request):
        return {name: self._change(name, rows) for name, rows in super()._run(request).items()}


@pytest.fixture
def hybrid(tmp_path):
    return linear_model(tmp_path / "hybrid.onnx", HYBRID, bias=[0, 0, 1, 2, 1, 0], std=0.1, counting=True, clip=(-9, 9))


def play(model, engine, team=None, **options):
    with editor(ScriptedGame(team or Team(branches=(2, 3), lengths=(2, 3))), engine) as port:
        return validate(model, editor=True, port=port, episodes=2, in_engine=True, **options)


def test_a_right_engine_passes_on_every_output(hybrid):
    result = play(hybrid, Responder(), Team(branches=(2, 3), lengths=(2, 3), forbidden=(0, 1, 1, 0, 0)))
    assert result.ok and not result.findings and result.engine == Responder.runtime
    assert {row.output: (row.largest, row.compared) for row in result.engine_differences} == dict.fromkeys(
        contract.output_shapes(HYBRID, 1), (0, 6)
    )


@pytest.mark.parametrize("output", contract.output_shapes(HYBRID, 1))
def test_one_wrong_output_fails_by_name(hybrid, output):
    result = play(hybrid, Altered(lambda name, rows: 1 - rows if name == output else rows))
    assert "engine-mismatch" in codes(result) and result.exit_status == 1
    assert [row.output for row in result.engine_differences if row.failed] == [output]


def test_the_engines_actions_and_memory_are_the_ones_played(hybrid):
    team = Team(branches=(2, 3))
    result = play(hybrid, Responder(error=0.25), team, deterministic=True)
    assert team.received[0][:3] == [[0.25, 0, 1], [1.5, 0, 1], [2.75, 0, 1]]
    assert {row.largest for row in result.engine_differences} == {0.25, 1}


@pytest.mark.parametrize(("error", "tolerance", "ok"), [(5e-5, 1e-4, True), (5e-4, 1e-4, False), (5e-4, 1e-3, True)])
def test_the_tolerance_decides(hybrid, error, tolerance, ok):
    engine = Altered(lambda name, rows: rows + error * (name == contract.CONTINUOUS))
    assert play(hybrid, engine, tolerance=tolerance).ok == ok


@pytest.mark.parametrize("change", [lambda rows: rows * np.nan, lambda rows: rows[:, :0], lambda rows: rows[:1]])
def test_nan_or_another_shape_is_a_mismatch(hybrid, change):
    engine = Altered(lambda name, rows: change(rows) if name == contract.DETERMINISTIC_CONTINUOUS else rows)
    assert codes(play(hybrid, engine)) == ["engine-mismatch"]


@pytest.mark.parametrize(("lead", "found"), [(1e-7, ["engine-ties"]), (1e-2, ["engine-mismatch"])])
def test_another_choice_is_excused_only_by_a_tie(tmp_path, lead, found):
    path = linear_model(tmp_path / "m.onnx", Behavior((Sensor((2,)),), branches=(2,)), np.eye(2))
    team = Team(observations=(floats([0.3 + lead, 0.3]),), continuous=0, branches=(2,))
    assert codes(play(path, Responder(error=1), team)) == found


def test_outputs_with_their_own_randomness_are_reported_as_not_compared(tmp_path):
    path = linear_model(tmp_path / "m.onnx", Behavior((Sensor((1,)),), 1), std=0.01, own_noise=True)
    result = play(path, Responder(), Team())
    assert result.ok and codes(result) == ["engine-not-compared"]
    assert [row.output for row in result.engine_differences] == [contract.DETERMINISTIC_CONTINUOUS]


@pytest.mark.parametrize("barracuda_engine", [False, True])
@pytest.mark.parametrize("barracuda_model", [False, True])
def test_a_buffer_laid_out_for_the_other_runtime_fails(tmp_path, barracuda_model, barracuda_engine):
    graph, behavior, sensor = Graph(), Behavior((Sensor((2, 3)),), 6), contract.observation(0)
    entities = graph.op("Transpose", sensor, perm=[0, 2, 1]) if barracuda_model else sensor
    graph.op("Flatten", entities, name=contract.CONTINUOUS)
    path = graph.save(tmp_path / "m.onnx", {sensor: (2, 3)}, [contract.CONTINUOUS], contract.constants(behavior, 0))
    team = Team(observations=(floats(np.arange(6).reshape(2, 3) / 8),), continuous=6)
    result = play(path, Responder(swaps_buffer_axes=barracuda_engine), team)
    assert result.ok == (barracuda_model == barracuda_engine) == (team.received[0][0] == list(np.arange(6) / 8))


def test_a_player_without_the_probe_is_told_at_once(hybrid):
    result = play(hybrid, None)
    assert codes(result) == ["probe-missing"] and result.steps == 0 and result.engine is None
