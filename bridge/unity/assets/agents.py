"""Collecting each agent's sensors and actions from a prefab or scene, as Agent.InitializeSensors does."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from bridge.behavior import Behavior, Sensor
from bridge.errors import InputError
from bridge.unity.assets import components
from bridge.unity.assets.documents import Document, Fields, read_documents
from bridge.unity.assets.guids import TEXTURES, Guids
from bridge.unity.assets.hierarchy import Asset, Key, Opaque
from bridge.unity.assets.scripts import BEHAVIOR_PARAMETERS, Script, Scripts

MAX_VISITS = 1_000_000

_RENDER_TEXTURES = (84, 86)
_KEEP_META = "Read the file inside its project, with the .meta files."


def read_agents(path: Path) -> list[Behavior]:
    """The distinct behaviors in a file. Inactive agents count only where no active one has their name."""
    reader = _Reader(path)
    agents = list(reader.agents())
    if not agents:
        missing = [guid for guid, source in reader.sources.items() if isinstance(source, Opaque) and source.missing]
        fix = "Give the prefab or scene that holds the agent."
        if missing:
            fix = f"It may be in a source prefab that was not found (guid {', '.join(missing[:5])}). {_KEEP_META}"
        raise InputError(f"{path} has no agent: no object has Behavior Parameters. {fix}", code="no-behavior")
    playing = {behavior.name for behavior, active in agents if active}
    distinct: dict[object, Behavior] = {}
    for behavior, active in agents:
        if active or behavior.name not in playing:
            identity = (behavior.name, *(s.shape for s in behavior.sensors), behavior.continuous, behavior.branches)
            first = distinct.setdefault(identity, behavior)
            deterministic = first.deterministic if first.deterministic == behavior.deterministic else None
            gaps = tuple(dict.fromkeys(first.gaps + behavior.gaps))
            distinct[identity] = replace(first, deterministic=deterministic, gaps=gaps)
    return list(distinct.values())


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.guids = Guids(path)
        self.sources: dict[str, Asset | Opaque] = {}
        self.asset = Asset(path, self.guids, self.sources)
        self.scripts = Scripts(self.guids)
        self.textures: dict[str, Fields | None] = {}
        self.visits = 0

    def agents(self) -> Iterator[tuple[Behavior, bool]]:
        """Each agent's behavior, and whether the agent is active."""
        for key in self.asset.scripts_of_kind(BEHAVIOR_PARAMETERS):
            lineage: dict[Key, None] = {}
            # A damaged file can lack the GameObject; the component then stands for it, and has nothing attached.
            ancestor: Key | None = self.asset.owner(key) or key
            while ancestor and ancestor not in lineage:
                lineage[self._visit(ancestor)] = None
                ancestor = self.asset.parent(ancestor)
            if (document := self.asset.document(key)) and not any(map(self.asset.is_removed, lineage)):
                parameters = self._fields(key, document, "m_BehaviorName")
                yield self._behavior(next(iter(lineage)), parameters), all(map(self._is_active, lineage))

    def _behavior(self, agent: Key, parameters: Fields) -> Behavior:
        child_sensors = bool(parameters.number("m_UseChildSensors", 1))
        child_actuators = bool(parameters.number("m_UseChildActuators", 1))
        found: list[Sensor | str] = []
        if self.asset.document(agent) is parameters.document:
            found.append("The agent's GameObject is not in the file, which may be cut off.")
        for holder in self._family(agent) if child_sensors or child_actuators else [agent]:
            found += self._unseen(holder, agent, child_sensors or child_actuators)
            for key in self.asset.scripts(holder):
                if document := self.asset.document(self._visit(key)):
                    script = self.scripts.identify(document)
                    senses = script.senses and (child_sensors or holder == agent)
                    acts = script.acts and (child_actuators or holder == agent)
                    if senses or acts:
                        found.append(self._contribution(key, document, replace(script, senses=senses, acts=acts)))
                    if script.resizes:
                        found.append(f"The script {script.name} changes sensors or actions while the game runs.")
                    if script.observable and holder == agent and parameters.number("m_ObservableAttributeHandling"):
                        found.append("Observable attributes are on, and [Observable] members add sensors from code.")
        sensors = [item for item in found if isinstance(item, Sensor)] + components.own_sensors(parameters)
        sensors.sort(key=lambda sensor: components.name_order(sensor.name))
        gaps = [item for item in found if isinstance(item, str)]
        gaps += [
            f"Two sensors are called {first.name!r}, so their order in Unity is undefined. Rename one."
            for first, second in pairwise(sensors)
            if first.name == second.name and first.shape != second.shape
        ]
        continuous, branches = components.own_actions(parameters)
        name = parameters.text("m_BehaviorName", "My Behavior")
        deterministic = bool(parameters.number("m_DeterministicInference"))
        return Behavior(tuple(sensors), continuous, branches, name, deterministic, tuple(gaps))

    def _contribution(self, key: Key, document: Document, script: Script) -> Sensor | str:
        """A component's sensor, or the gap that it leaves."""
        if script.stock and script.name in components.SENSORS:
            read, late_field = components.SENSORS[script.name]
            return read(self._fields(key, document, late_field))
        if script.stock and script.name == "RenderTextureSensorComponent":
            fields = self._fields(key, document, "m_Compression")
            if texture := self._texture(fields.text("m_RenderTexture.guid").lower()):
                return components.render_texture(fields, texture)
            name = fields.text("m_SensorName", "RenderTextureSensor")
            return f"The size of the sensor {name!r} is that of a render texture, which is unset or was not found."
        adds = " or ".join(["sensors"] * script.senses + ["actions"] * script.acts)
        if script.stock:
            return f"A {script.name} adds {adds} whose sizes are worked out while the game runs."
        return f"The script {script.name} may add {adds}, whose sizes only its code knows."

    def _unseen(self, holder: Key, agent: Key, uses_children: bool) -> list[str]:
        """The gaps left by a GameObject that the files do not show whole."""
        source = self.asset.source(holder)
        if isinstance(source, Opaque) and source.missing:
            return [f"Part of the agent is in a prefab that was not found (guid {source.guid}). {_KEEP_META}"]
        if isinstance(source, Opaque) and holder == agent and uses_children and holder[-1:] != source.root:
            return ["The agent is on a part of an imported model, and the file does not show which parts are below."]
        if not self.asset.is_whole(holder):
            return ["The agent lists components or children that are not in the file, which may be cut off."]
        return []

    def _family(self, agent: Key) -> list[Key]:
        """The agent and its active descendants. Unity also takes the sensors of components that are switched off."""
        family: dict[Key, None] = {}
        pending = [agent]
        while pending:
            if (holder := self._visit(pending.pop())) not in family and (holder == agent or self._is_active(holder)):
                family[holder] = None
                pending += reversed(self.asset.children(holder))
        return list(family)

    def _is_active(self, key: Key) -> bool:
        document = self.asset.document(key)
        layers = ((document.values,) if document else ()) + self.asset.overrides(key)
        return next((layer["isactive"] for layer in reversed(layers) if "isactive" in layer), "1") != "0"

    def _fields(self, key: Key, document: Document, late_field: str) -> Fields:
        # Absent fields take their defaults, which must not hide a file that stops in the middle of a component.
        source = self.asset.source(key)
        is_last = isinstance(source, Asset) and next(reversed(source.documents)) == document.file_id
        if is_last and not document.text.endswith("\n") and not Fields(document, (document.values,)).text(late_field):
            raise document.error("is cut off")
        return Fields(document, (document.values, *self.asset.overrides(key)))

    def _texture(self, guid: str) -> Fields | None:
        if guid not in self.textures:
            path = self.guids.find(guid, TEXTURES) if guid else None
            documents = read_documents(path).values() if path else ()
            found = (Fields(item, (item.values,)) for item in documents if item.class_id in _RENDER_TEXTURES)
            self.textures[guid] = next(found, None)
        return self.textures[guid]

    def _visit(self, key: Key) -> Key:
        self.visits += 1
        if self.visits > MAX_VISITS:
            message = f"The agents in {self.path} have over {MAX_VISITS:,} objects in all. Give one agent's prefab."
            raise InputError(message, code="too-large")
        return key
