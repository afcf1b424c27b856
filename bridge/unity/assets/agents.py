"""Collecting each agent's sensors and actions from a prefab or scene, as Agent.InitializeSensors does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.unity.assets import components
from bridge.unity.assets.documents import Document, Fields, read_documents
from bridge.unity.assets.guids import TEXTURES, Guids
from bridge.unity.assets.hierarchy import Asset, ObjectKey, OpaqueSource
from bridge.unity.assets.scripts import Script, Scripts
from bridge.unity.assets.stock_scripts import BEHAVIOR_PARAMETERS

MAX_VISITS = 1_000_000

_RENDER_TEXTURES = (84, 86)
_KEEP_META = "Read the file inside its project, with the .meta files."


@dataclass(frozen=True)
class _Agent:
    """One agent in a file. `model` is the guid of the asset in its Model field."""

    behavior: Behavior
    active: bool
    model: str


def read_agents(path: Path, model_guid: str | None = None) -> list[Behavior]:
    """The distinct behaviors in a file. Inactive agents count only where no active one has their name.

    If any agents have the asset `model_guid` in their Model field, only those count.
    """
    reader = _AgentReader(path)
    agents = list(reader.agents())
    if not agents:
        missing = []
        for guid, source in reader.sources.items():
            if isinstance(source, OpaqueSource) and source.missing:
                missing.append(guid)
        fix = "Give the prefab or scene that holds the agent."
        if missing:
            fix = f"It may be in a source prefab that was not found (guid {', '.join(missing[:5])}). {_KEEP_META}"
        raise InputError(f"{path} has no agent: no object has Behavior Parameters. {fix}", code="no-behavior")
    agents = [agent for agent in agents if agent.model == model_guid] or agents
    playing = {agent.behavior.name for agent in agents if agent.active}
    distinct: dict[object, Behavior] = {}
    for agent in agents:
        behavior = agent.behavior
        if not agent.active and behavior.name in playing:
            continue
        shapes = tuple(sensor.shape for sensor in behavior.sensors)
        key = (behavior.name, shapes, behavior.continuous, behavior.branches)
        distinct[key] = _merge(distinct.get(key, behavior), behavior)
    return list(distinct.values())


def _merge(first: Behavior, second: Behavior) -> Behavior:
    """Two copies of an agent as one behavior. A setting in which they differ is unknown."""
    return replace(
        first,
        deterministic=first.deterministic if first.deterministic == second.deterministic else None,
        gaps=tuple(dict.fromkeys(first.gaps + second.gaps)),
        decision_period=first.decision_period if first.decision_period == second.decision_period else None,
        decides_at_start=first.decides_at_start and second.decides_at_start,
    )


class _AgentReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.guids = Guids(path)
        self.sources: dict[str, Asset | OpaqueSource] = {}
        self.asset = Asset(path, self.guids, self.sources)
        self.scripts = Scripts(self.guids)
        self.textures: dict[str, Fields | None] = {}
        self.visits = 0

    def agents(self) -> Iterator[_Agent]:
        for key in self.asset.scripts_of_kind(BEHAVIOR_PARAMETERS):
            ancestors = self._ancestors(key)
            document = self.asset.document(key)
            if document is None or any(map(self.asset.is_removed, ancestors)):
                continue
            game_object = ancestors[0]
            parameters = self._fields(key, document, "m_BehaviorName")
            behavior = self._with_decision_timing(self._behavior(game_object, parameters), game_object)
            is_active = all(map(self._is_active, ancestors))
            yield _Agent(behavior, is_active, model=parameters.text("m_Model.guid").lower())

    def _ancestors(self, component: ObjectKey) -> list[ObjectKey]:
        """The GameObject that a component is on, then its parent, and so on."""
        found: dict[ObjectKey, None] = {}
        # A damaged file can lack the GameObject; the component then stands for it, and has nothing attached.
        ancestor: ObjectKey | None = self.asset.owner(component) or component
        while ancestor and ancestor not in found:
            found[self._visit(ancestor)] = None
            ancestor = self.asset.parent(ancestor)
        return list(found)

    def _behavior(self, agent: ObjectKey, parameters: Fields) -> Behavior:
        sensors: list[Sensor] = []
        gaps: list[str] = []
        if self.asset.document(agent) is parameters.document:
            gaps.append("The agent's GameObject is not in the file, which may be cut off.")
        for item in self._sensors_and_gaps(agent, parameters):
            if isinstance(item, Sensor):
                sensors.append(item)
            else:
                gaps.append(item)
        sensors += components.own_sensors(parameters)
        sensors.sort(key=lambda sensor: components.name_order(sensor.name))
        for first, second in pairwise(sensors):
            if first.name == second.name and first.shape != second.shape:
                gaps.append(f"Two sensors are called {first.name!r}, so their order in Unity is undefined. Rename one.")
        continuous, branches = components.own_actions(parameters)
        name = parameters.text("m_BehaviorName", "My Behavior")
        deterministic = bool(parameters.number("m_DeterministicInference"))
        return Behavior(tuple(sensors), continuous, branches, name, deterministic, tuple(gaps))

    def _with_decision_timing(self, behavior: Behavior, agent: ObjectKey) -> Behavior:
        """`behavior` with the Decision Period, and whether the agent decides as soon as an episode begins."""
        period = None
        decides_at_start = False
        for key in self.asset.scripts(agent):
            document = self.asset.document(key)
            if document is None:
                continue
            script = self.scripts.identify(document)
            if script.stock and script.name == "DecisionRequester":
                # It subscribes in Awake, so it asks for decisions even when it is switched off.
                period = self._fields(key, document, "DecisionPeriod").number("DecisionPeriod", 5)
            elif script.stock and script.name == "DecideOnEpisodeBegin":
                decides_at_start |= bool(self._fields(key, document, "m_Enabled").number("m_Enabled", 1))
            decides_at_start |= script.decides_at_start
        return replace(behavior, decision_period=period, decides_at_start=decides_at_start or period == 1)

    def _sensors_and_gaps(self, agent: ObjectKey, parameters: Fields) -> Iterator[Sensor | str]:
        """The sensors of the agent's components, and a sentence for each thing that the files cannot show."""
        child_sensors = bool(parameters.number("m_UseChildSensors", 1))
        child_actuators = bool(parameters.number("m_UseChildActuators", 1))
        uses_children = child_sensors or child_actuators
        holders = self._with_descendants(agent) if uses_children else [agent]
        for holder in holders:
            yield from self._hidden_parts(holder, agent, uses_children=uses_children)
            for key in self.asset.scripts(holder):
                document = self.asset.document(self._visit(key))
                if document is None:
                    continue
                script = self.scripts.identify(document)
                if holder != agent and not child_sensors:
                    script = replace(script, adds_sensors=False)
                if holder != agent and not child_actuators:
                    script = replace(script, adds_actions=False)
                if script.adds_sensors or script.adds_actions:
                    yield self._component_sensor(key, document, script)
                if script.resizes:
                    yield f"The script {script.name} changes sensors or actions while the game runs."
                if script.observable and holder == agent and parameters.number("m_ObservableAttributeHandling"):
                    yield "Observable attributes are on, and [Observable] members add sensors from code."

    def _component_sensor(self, key: ObjectKey, document: Document, script: Script) -> Sensor | str:
        """A component's sensor, or the gap that it leaves."""
        if script.stock and script.name in components.SENSORS:
            read, late_field = components.SENSORS[script.name]
            return read(self._fields(key, document, late_field))
        if script.stock and script.name == "RenderTextureSensorComponent":
            fields = self._fields(key, document, "m_Compression")
            texture = self._texture(fields.text("m_RenderTexture.guid").lower())
            if texture:
                return components.render_texture(fields, texture)
            name = fields.text("m_SensorName", "RenderTextureSensor")
            return f"The size of the sensor {name!r} is that of a render texture, which is unset or was not found."
        adds = "sensors or actions"
        if not script.adds_actions:
            adds = "sensors"
        elif not script.adds_sensors:
            adds = "actions"
        if script.stock:
            return f"A {script.name} adds {adds} whose sizes are worked out while the game runs."
        return f"The script {script.name} may add {adds}, whose sizes only its code knows."

    def _hidden_parts(self, holder: ObjectKey, agent: ObjectKey, *, uses_children: bool) -> list[str]:
        """The gaps left by a GameObject that the files do not show whole."""
        source = self.asset.source(holder)
        if isinstance(source, OpaqueSource) and source.missing:
            return [f"Part of the agent is in a prefab that was not found (guid {source.guid}). {_KEEP_META}"]
        if isinstance(source, OpaqueSource) and holder == agent and uses_children and holder[-1:] != source.root:
            return ["The agent is on a part of an imported model, and the file does not show which parts are below."]
        if not self.asset.is_whole(holder):
            return ["The agent lists components or children that are not in the file, which may be cut off."]
        return []

    def _with_descendants(self, agent: ObjectKey) -> list[ObjectKey]:
        """The agent and its active descendants. Unity also takes the sensors of components that are switched off."""
        found: dict[ObjectKey, None] = {}
        pending = [agent]
        while pending:
            holder = self._visit(pending.pop())
            if holder not in found and (holder == agent or self._is_active(holder)):
                found[holder] = None
                pending += reversed(self.asset.children(holder))
        return list(found)

    def _is_active(self, key: ObjectKey) -> bool:
        document = self.asset.document(key)
        layers = list(self.asset.overrides(key))
        if document:
            layers.insert(0, document.values)
        for layer in reversed(layers):
            if "isactive" in layer:
                return layer["isactive"] != "0"
        return True

    def _fields(self, key: ObjectKey, document: Document, late_field: str) -> Fields:
        """A component's values, with its overrides. `late_field` is one that Unity writes near its end."""
        # Absent fields take their defaults, which must not hide a file that stops in the middle of a component.
        source = self.asset.source(key)
        is_last = isinstance(source, Asset) and next(reversed(source.documents)) == document.file_id
        if is_last and not document.text.endswith("\n") and not Fields(document, (document.values,)).text(late_field):
            raise document.error("is cut off")
        return Fields(document, (document.values, *self.asset.overrides(key)))

    def _texture(self, guid: str) -> Fields | None:
        if guid not in self.textures:
            self.textures[guid] = self._read_texture(guid)
        return self.textures[guid]

    def _read_texture(self, guid: str) -> Fields | None:
        path = self.guids.find(guid, TEXTURES) if guid else None
        if path is None:
            return None
        for document in read_documents(path).values():
            if document.class_id in _RENDER_TEXTURES:
                return Fields(document, (document.values,))
        return None

    def _visit(self, key: ObjectKey) -> ObjectKey:
        self.visits += 1
        if self.visits > MAX_VISITS:
            message = f"The agents in {self.path} have over {MAX_VISITS:,} objects in all. Give one agent's prefab."
            raise InputError(message, code="too-large")
        return key
