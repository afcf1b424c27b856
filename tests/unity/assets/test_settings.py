"""What a prefab shows beyond shapes: when its agent decides, and which model it holds."""

import pytest

import bridge
from bridge.errors import InputError
from bridge.unity.assets import read_behavior
from bridge.unity.assets.stock_scripts import DECIDE_ON_EPISODE_BEGIN
from tests.paths import CASES
from tests.unity.assets.writing import VECTOR, agent, game_object, guid, instance, parameters, save, script, vector

RECURRENT = CASES / "sb3_recurrent_ppo" / "model.zip"
CURE = script(14, 10, DECIDE_ON_EPISODE_BEGIN)


def requester(period, file_id=13, owner=10):
    return script(file_id, owner, "3a5c9d521e5ef4759a8246a07d52221e", f"DecisionPeriod: {period}")


def codes(result):
    return [finding.code for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("components", "warns"),
    [
        (requester(5), True),
        ("", True),
        (requester(1), False),
        (requester(5) + CURE, False),
        (requester(5) + CURE.replace("m_Enabled: 1", "m_Enabled: 0"), True),
        (requester(1) + game_object(20) + parameters(22, 20, size=6) + requester(3, 23, 20), True),
    ],
    ids=["default", "on-demand", "every-step", "cured", "cure-off", "one-copy-slower"],
)
def test_a_model_with_memory_is_warned_of_unless_its_agent_decides_at_once(tmp_path, components, warns):
    prefab = save(tmp_path / "A.prefab", agent(size=6), components)
    converted = bridge.convert(RECURRENT, tmp_path / "m.onnx", behavior=prefab)
    checked = bridge.check(tmp_path / "m.onnx", behavior=prefab)
    assert codes(converted) == codes(checked) == (["memory-not-reset"] if warns else [])
    assert set(checked.verdicts.values()) == {"portable"}


def test_without_an_agent_only_a_model_with_memory_is_warned_of(tmp_path):
    assert codes(bridge.convert(RECURRENT, tmp_path / "m.onnx")) == ["memory-not-reset"]
    assert codes(bridge.convert(CASES / "sb3_ppo_mlp" / "model.zip", tmp_path / "m.onnx")) == []


def test_a_scene_can_override_the_period(tmp_path):
    save(tmp_path / "A.prefab", agent(), requester(1))
    scene = save(tmp_path / "S.unity", instance(100, "A.prefab", [(13, "DecisionPeriod", 4)]))
    assert (read_behavior(scene).decision_period, read_behavior(scene).decides_at_start) == (4, False)


@pytest.mark.parametrize(
    ("body", "decides"),
    [
        ("{ if (a) { Reset(); } RequestDecision(); }", True),
        ("=> this.RequestDecision();", True),
        ("{ if (myTurn) RequestDecision(); }", False),
        ("{ if (myTurn) { RequestDecision(); } }", False),
        ("{ if (!myTurn) return; RequestDecision(); }", False),
        ("{ /* RequestDecision(); */ } void Update() { RequestDecision(); }", False),
    ],
)
def test_an_agents_own_code_can_be_the_cure(tmp_path, body, decides):
    save(tmp_path / "Rover.cs", f"class Rover : Agent {{ public override void OnEpisodeBegin() {body} }}")
    prefab = save(tmp_path / "A.prefab", agent(), requester(5), script(15, 10, guid("Rover.cs")))
    assert read_behavior(prefab).decides_at_start is decides


def test_of_several_agents_the_one_that_holds_the_model_is_taken(tmp_path):
    holder = parameters(22, 20, "Holder", size=6, extra=f"m_Model: {{fileID: 5, guid: {guid('m.onnx')}, type: 3}}")
    scene = save(tmp_path / "S.unity", agent(), game_object(20), holder)
    bridge.convert(RECURRENT, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="has 2 behaviors"):
        bridge.check(tmp_path / "m.onnx", behavior=scene)
    (tmp_path / "m.onnx.meta").write_text(f"guid: {guid('m.onnx')}\n")
    assert bridge.check(tmp_path / "m.onnx", behavior=scene).agent.name == "Holder"
    assert bridge.check(tmp_path / "m.onnx", behavior=scene, behavior_name="Walker").agent.name == "Walker"
    assert bridge.convert(RECURRENT, tmp_path / "m.onnx", behavior=scene).behavior.name == "Holder"


def test_a_prefab_is_found_among_many_folders(tmp_path):
    save(tmp_path / "Assets/Prefabs/A.prefab", agent())
    for number in range(600):
        (tmp_path / f"Assets/Art/{number}").mkdir(parents=True)
    assert read_behavior(save(tmp_path / "Assets/Scenes/S.unity", instance(100, "A.prefab"))).name == "Walker"


def test_unitys_own_scripts_leave_no_gap_in_a_fresh_clone(tmp_path):
    image, text = "fe87c0e1cc204ed48ad3b37840f39efc", "f4688fdb7df04437aeb418b961361dc5"
    prefab = save(tmp_path / "A.prefab", agent(), game_object(20, 11), script(22, 20, image), script(23, 20, text))
    assert read_behavior(prefab).gaps == ()


@pytest.mark.parametrize(
    ("source", "gaps"),
    [
        ("class Other : MonoBehaviour { }", 0),
        ("class Base : MonoBehaviour { } class Other : Base { }", 0),
        ("class Other : SensorComponent { }", 1),
        ("class One : MonoBehaviour { } class Two : SensorComponent { }", 1),
    ],
)
def test_a_class_need_not_have_the_name_of_its_file(tmp_path, source, gaps):
    save(tmp_path / "Named.cs", source)
    assert len(read_behavior(save(tmp_path / "A.prefab", agent(), script(15, 10, guid("Named.cs")))).gaps) == gaps


def test_a_vector_sensor_without_a_name_gets_unitys(tmp_path):
    goal = script(15, 10, VECTOR, "m_SensorName: \nm_ObservationSize: 3\nm_ObservationType: 1")
    prefab = save(tmp_path / "A.prefab", agent(size=0), goal, vector(16, 10, "", 2), vector(17, 10, "Rays", 9))
    names = [sensor.name for sensor in read_behavior(prefab).sensors]
    assert names == ["Rays", "VectorSensor_size2", "VectorSensor_size3_GoalSignal"]
