import pytest

from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.unity.assets import read_behavior, read_behaviors, read_observations
from bridge.unity.assets.components import name_order
from tests.unity.assets import writing as w


@pytest.fixture
def read(tmp_path):
    return lambda *documents: read_behavior(w.save(tmp_path / "Main.prefab", *documents))


def shapes(behavior):
    return [sensor.shape for sensor in behavior.sensors]


def test_plain_agent(tmp_path):
    text = w.agent(name="no", stacks=3, branches="0300000010000000", extra="m_DeterministicInference: 1")
    path = w.save(tmp_path / "Agent.PREFAB", text)
    sensor = Sensor((24,), "StackingSensor_size3_VectorSensor_size8")
    assert read_behaviors(path) == [Behavior((sensor,), 2, (3, 16), "no", True)]
    assert read_observations(path) is None


@pytest.mark.parametrize(
    ("kind", "body", "shape", "name"),
    [
        (w.RAYS_3D, "m_DetectableTags:\n- a\n- b\nm_RaysPerDirection: 2", (20,), "RayPerceptionSensor"),
        (w.RAYS_2D, "sensorName: R\ndetectableTags: []\nobservationStacks: 2", (28,), "StackingSensor_size2_R"),
        (w.CAMERA, "m_Width: 30\nm_Height: 20", (3, 20, 30), "CameraSensor"),
        (w.CAMERA, "m_Grayscale: 1\nm_ObservationStacks: 4", (4, 84, 84), "StackingSensor_size4_CameraSensor"),
        (w.VECTOR, "m_ObservationSize: 5\nm_ObservationStacks: 2", (10,), "StackingSensor_size2_VectorSensor"),
        (w.BUFFER, "m_ObservableSize: 6\nm_MaxNumObservables: 9", (9, 6), "BufferSensor"),
        (w.GRID, "m_GridSize: {x: 5, y: 1, z: 7}\nm_DetectableTags:\n- a\n- b", (2, 5, 7), "GridSensor-OneHot"),
        ("0", "m_EditorClassIdentifier: A::Unity.MLAgents.Sensors.CameraSensorComponent", (3, 84, 84), "CameraSensor"),
    ],
)
def test_stock_sensors(read, kind, body, shape, name):
    behavior = read(w.agent(size=0), w.script(13, 10, kind, body))
    assert (behavior.sensors, behavior.gaps) == ((Sensor(shape, name),), ())


def test_render_texture_gives_its_size(tmp_path, read):
    sensor = w.script(13, 10, w.TEXTURE, f"m_RenderTexture: {{fileID: 8400000, guid: {w.guid('A.renderTexture')}}}")
    assert "render texture" in read(w.agent(), sensor).gaps[0]
    for name, width in (("A", 40), ("B", 50)):
        texture = f"--- !u!84 &8400000\nRenderTexture:\n  m_Width: {width}\n  m_Height: 30\n"
        w.save(tmp_path / f"{name}.renderTexture", texture)
    w.save(tmp_path / "Agent.prefab", w.agent(size=0), sensor)
    assert shapes(read(w.instance(100, "Agent.prefab"))) == [(3, 30, 40)]
    other = (13, "m_RenderTexture", f"{{fileID: 8400000, guid: {w.guid('B.renderTexture')}}}")
    assert shapes(read(w.instance(100, "Agent.prefab", [other]))) == [(3, 30, 50)]


def test_names_sort_as_measured_on_mono():
    measured = ["_goal", "a", "B", "camera", "Camera", "GridA", "Grid-OneHot", "GridSensor", "Ray_2", "Ray-1", "Ray10"]
    measured += ["Ray2", "Ray-2", "RayA", "rayB", "VectorSensor", "VectorSensor_size10", "VectorSensor_size8"]
    sorted_by_code_point = sorted(measured)
    assert sorted(sorted_by_code_point, key=name_order) == measured


@pytest.mark.parametrize(("use", "expected"), [(1, [(2,), (1,), (8,)]), (0, [(8,)])])
def test_active_children_count_when_asked_for(read, use, expected):
    children = w.game_object(20, 11) + w.game_object(30, 21) + w.game_object(40, 11, active=0) + w.game_object(50, 41)
    sensors = w.vector(22, 20, "B", 1) + w.vector(32, 30, "a", 2) + w.vector(52, 50, "C", 3)
    elsewhere = w.game_object(60) + w.vector(62, 60, "D", 4) + w.script(63, 60, w.guid("Unknown"))
    behavior = read(w.agent(extra=f"m_UseChildSensors: {use}"), children, sensors, elsewhere)
    assert (shapes(behavior), behavior.gaps) == (expected, ())


def test_old_actions_are_upgraded_before_overrides(tmp_path, read):
    body = "m_BrainParameters:\n  vectorObservationSize: 4\n  vectorActionSize: 0300000002000000"
    assert read(w.game_object(10), w.script(12, 10, w.PARAMETERS, body)).branches == (3, 2)
    w.save(tmp_path / "Old.prefab", w.game_object(10), w.script(12, 10, w.PARAMETERS, body))
    changes = [(12, "m_BrainParameters.m_ActionSpec.BranchSizes.Array.data[1]", 7)]
    behavior = read(w.instance(100, "Old.prefab", [*changes, (12, "m_BrainParameters.VectorObservationSize", 6)]))
    assert (shapes(behavior), behavior.continuous, behavior.branches) == ([(6,)], 0, (3, 7))


def test_scene_of_a_variant_of_nested_prefabs(tmp_path):
    assets, eyes, base = tmp_path / "Assets", 7_000_000_000_000_000_001, 5_000_000_000_000_000_003
    w.save(assets / "Parts/Eyes.prefab", w.game_object(10), w.script(-12, 10, w.RAYS_3D, "m_DetectableTags:\n- a"))
    own = w.vector(13, 10, "Gone", 1) + w.game_object(20, 11) + w.vector(22, 20, "Cut", 2)
    w.save(assets / "Base.prefab", w.agent(branches="03000000"), own, w.instance(eyes, "Eyes.prefab", parent=11))
    rays = (eyes ^ -12) & (2**63 - 1)
    sizes = "m_BrainParameters.m_ActionSpec.BranchSizes.Array"
    changes = [(rays, "m_RaysPerDirection", 5), (rays, "m_DetectableTags.Array.size", 3)]
    changes += [(12, f"{sizes}.size", 2), (12, f"{sizes}.data[1]", 4)]
    added = w.stripped(1, base ^ 10, base, 10) + w.vector(77, base ^ 10, "Added", 6)
    variant = w.save(assets / "Variant.prefab", w.instance(base, "Base.prefab", changes, components=[13]), added)
    assert shapes(read_behavior(variant)) == [(6,), (2,), (55,), (8,)]

    changes = [(base ^ rays, "m_RaysPerDirection", 1), (base ^ 12, "m_BehaviorName", "Runner")]
    child = w.stripped(4, 900, 100, base ^ 11) + w.game_object(910, 900) + w.vector(912, 910, "Zoom", 9)
    first = w.instance(100, "Variant.prefab", changes, objects=[base ^ 20])
    others = w.instance(200, "Variant.prefab") + w.instance(300, "Variant.prefab") + w.instance(400, "Light.prefab")
    scene = w.save(assets / "Levels/One.unity", first, child, others)
    runner, walker = read_behaviors(scene)
    assert (shapes(runner), runner.branches, runner.gaps) == ([(6,), (15,), (8,), (9,)], (3, 4), ())
    assert walker == read_behavior(variant) == read_behavior(scene, "Walker?team=0")
    for name, code in ((None, "several-behaviors"), ("Typo", "unknown-behavior")):
        with pytest.raises(InputError, match=r"(?s)Runner.*Walker") as error:
            read_behavior(scene, name)
        assert error.value.code == code


def test_removed_and_inactive_agents(tmp_path, read):
    w.save(tmp_path / "Agent.prefab", w.agent())
    off = [(10, "m_IsActive", 0), (12, "m_BrainParameters.VectorObservationSize", 3)]
    assert shapes(read(w.instance(100, "Agent.prefab", off))) == [(3,)]
    assert shapes(read(w.instance(100, "Agent.prefab", off), w.instance(200, "Agent.prefab"))) == [(8,)]
    for removal in ({"components": [12]}, {"objects": [10]}):
        with pytest.raises(InputError, match="has no agent"):
            read(w.instance(100, "Agent.prefab", **removal))


def test_missing_sources_are_named(read):
    assert w.guid("Lost.prefab") in read(w.agent(), w.instance(100, "Lost.prefab", parent=11)).gaps[0]
    with pytest.raises(InputError, match=w.guid("Lost.prefab")):
        read(w.instance(100, "Lost.prefab"))


def test_agent_on_an_imported_model(tmp_path, read):
    w.save(tmp_path / "Robot.fbx", "mesh")
    root = w.stripped(1, 10, 100, 919132149155446097) + w.parameters(12, 10)
    on_bone = w.stripped(4, 15, 100, -555) + w.game_object(20, 15) + w.vector(22, 20, "Eye", 3)
    behavior = read(w.instance(100, "Robot.fbx"), root, on_bone)
    assert (shapes(behavior), behavior.gaps) == ([(3,), (8,)], ())


@pytest.mark.parametrize(
    ("source", "gap"),
    [
        ("class Mine : MonoBehaviour {}", None),
        ("// class Mine : SensorComponent\nclass Mine : Agent { /* [Observable] */ }", None),
        ("class Mine : Agent { [Observable] float x; }", "Observable"),
        ('class Mine : Agent { string glob = "a/*"; [Observable] float x; }', "Observable"),
        ("class Mine : Middle, IDisposable {}", "may add sensors,"),
        ("class Mine : Unity.MLAgents.Actuators.ActuatorComponent {}", "may add actions"),
        ("class Mine : GridSensorComponent {}", "may add sensors,"),
        ("class Mine : Elsewhere {}", "sensors or actions"),
        ("class Mine : MonoBehaviour { void Awake() { brain.VectorObservationSize = 3; } }", "while the game runs"),
    ],
)
def test_a_scripts_source_settles_its_gap(tmp_path, read, source, gap):
    w.save(tmp_path / "Code/Mine.cs", source)
    w.save(tmp_path / "Code/Middle.cs", "abstract class Middle : SensorComponent {}")
    gaps = read(w.agent(extra="m_ObservableAttributeHandling: 1"), w.script(13, 10, w.guid("Mine.cs"))).gaps
    assert [gap in sentence for sentence in gaps] == [True] * bool(gap)


@pytest.mark.parametrize(
    ("component", "gap"),
    [
        (w.script(13, 10, "530d2f105aa145bd8a00e021bdd925fd"), "Match3SensorComponent adds sensors"),
        (w.script(13, 10, "08e4b0da54cb4d56bfcbae22dd49ab8d"), "Match3ActuatorComponent adds actions"),
        (w.script(13, 10, "abc"), "guid abc"),
        (w.vector(13, 10, "Twin", 1) + w.vector(14, 10, "Twin", 2), "Two sensors"),
    ],
)
def test_gaps(read, component, gap):
    assert [gap in sentence for sentence in read(w.agent(), component).gaps] == [True]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    clean = read_behavior(w.save(tmp_path / "Agent.prefab", w.agent(name="Élan")))
    scene = w.save(tmp_path / "Scene.unity", w.instance(100, "Agent.prefab"))
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_text(encoding="utf-8").replace("\n", "\r\n").encode(encoding))
    assert read_behavior(scene) == clean
