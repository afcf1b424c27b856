import dataclasses

from bridge.behavior import Behavior, Sensor
from bridge.checks.fit import compare_with_agent
from bridge.runner import read_signature
from tests.runner.sketch import AGENT, sound

CAMERA = Behavior((Sensor((3, 8, 8)),), 2)


def codes(fit):
    return [(finding.code, finding.severity) for finding in fit.findings]


def test_a_sensor_that_the_model_ignores_is_a_warning_that_shows_both_sides():
    fit = compare_with_agent(CAMERA, Behavior((Sensor((3, 8, 8)), Sensor((4,))), 2))
    assert (fit.ok, fit.exact, codes(fit)) == (True, False, [("sensor-ignored", "warning")])
    assert "image [3, 8, 8], vector [4]; actions" in fit.advice_for("simulated")
    assert "image [3, 8, 8]; actions" in fit.advice_for("simulated")


def test_a_sensor_ahead_of_the_models_own_is_an_error():
    fit = compare_with_agent(CAMERA, Behavior((Sensor((4,)), Sensor((3, 8, 8))), 2))
    assert not fit.ok
    assert ("sensor-shape", "error") in codes(fit)


def test_a_file_and_its_behavior_get_the_same_answer():
    signature = read_signature(sound().model())
    changes = [{}, {"continuous": 1}, {"branches": (3, 2)}, {"sensors": ()}, {"sensors": (), "gaps": ("a sensor",)}]
    agents = [dataclasses.replace(AGENT, **change) for change in changes]
    from_file = [compare_with_agent(signature, agent) for agent in agents]
    assert from_file == [compare_with_agent(signature.behavior, agent) for agent in agents]
    assert [fit.ok for fit in from_file] == [True, False, False, False, True]
    assert [fit.exact for fit in from_file] == [True, False, False, False, False]
