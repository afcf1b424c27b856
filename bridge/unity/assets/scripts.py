"""Telling what a script component is: by its guid, its class name, or its C# source where the project has it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bridge.errors import InputError
from bridge.files import read_text
from bridge.unity.assets.documents import Document
from bridge.unity.assets.guids import SCRIPTS, Guids

BEHAVIOR_PARAMETERS = "5d1c4e0b1822b495aa52bc52839ecb30"

_STOCK = {
    BEHAVIOR_PARAMETERS: "BehaviorParameters",
    "88b6042bc9a5d4aa58d931eae49442e5": "Agent",
    "3a5c9d521e5ef4759a8246a07d52221e": "DecisionRequester",
    "f2902496c0120472b90269f94a0aec7e": "DemonstrationRecorder",
    "7fc26c3bda6fe4937b2264ffe43190b7": "TrainingAreaReplicator",
    "3a6da8f78a394c6ab027688eab81e04d": "ModelOverrider",
    "6bb6b867a41448888c1cd4f99643ad71": "RayPerceptionSensorComponent3D",
    "f67c7e722ba14acd9153bb4488bff6e4": "RayPerceptionSensorComponent2D",
    "282f342c2ab144bf38be65d4d0c4e07d": "CameraSensorComponent",
    "132e1194facb64429b007ea1edf562d0": "RenderTextureSensorComponent",
    "38b7cc1f5819445aa85e9a9b054552dc": "VectorSensorComponent",
    "dd8012d5925524537b27131fef517017": "BufferSensorComponent",
    "2a501962d056745d1a30e99146ee39fe": "GridSensorComponent",
    "df0f8be9a37d6486498061e2cbc4cd94": "RigidBodySensorComponent",
    "530d2f105aa145bd8a00e021bdd925fd": "Match3SensorComponent",
    "08e4b0da54cb4d56bfcbae22dd49ab8d": "Match3ActuatorComponent",
    "f70555f144d8491a825f0804e09c671c": "UnityEngine.UI",
}
_PLAIN_BASES = ("MonoBehaviour", "NetworkBehaviour", "UIBehaviour", "AbstractBoard", "DecisionRequester", "Agent")
_MAX_BASES = 16
_COMMENTS_AND_STRINGS = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?')
_RESIZES = re.compile(
    r"\.(?:VectorObservationSize|NumStackedVectorObservations|ActionSpec|DetectableTags|RaysPerDirection|"
    r"ObservationStacks|MaxNumObservables|ObservableSize|ObservationSize|GridSize)\s*[-+*]?=(?!=)|"
    r"AddComponent<\w{0,80}(?:Sensor|Actuator)"
)


@dataclass(frozen=True)
class Script:
    """What a script may add to an agent. `stock` ones come with ML-Agents, and `name` is then their class."""

    name: str
    stock: bool = False
    adds_sensors: bool = False
    adds_actions: bool = False
    observable: bool = False
    resizes: bool = False

    @staticmethod
    def of_stock(name: str) -> "Script":
        return Script(
            name, stock=True, adds_sensors="SensorComponent" in name, adds_actions="ActuatorComponent" in name
        )


class Scripts:
    def __init__(self, guids: Guids) -> None:
        self._guids = guids
        self._known: dict[str, Script] = {guid: Script.of_stock(name) for guid, name in _STOCK.items()}

    def identify(self, document: Document) -> Script:
        file_id, guid = document.link("m_Script")
        if guid in _STOCK:
            return self._known[guid]
        # A DLL's scripts share its guid.
        key = f"{guid}:{file_id}"
        if key not in self._known:
            self._known[key] = self._identify(document, guid)
        return self._known[key]

    def _identify(self, document: Document, guid: str) -> Script:
        # Unity 6 records the class of each component as Assembly::Namespace.Class.
        recorded = re.search(r"m_EditorClassIdentifier: [\w.-]*::([\w.]{1,200})", document.text)
        name = recorded[1] if recorded else ""
        if name.startswith(("Unity.MLAgents.", "UnityEngine.", "TMPro.")):
            return Script.of_stock(name.rpartition(".")[2])
        path = self._guids.find(guid, SCRIPTS)
        if path:
            name = path.stem
        elif not name:
            name = f"with guid {guid[:32] or 'none'} (source not found)"
        base, source = self._base_class(path)
        resizes = bool(_RESIZES.search(source))
        if base == "Agent" or re.search(r"\n +(?:hasUpgradedFromAgentParameters|agentParameters):", document.text):
            observable = base != "Agent" or bool(re.search(r"\bObservable(Attribute)?\b|\bpartial\s+class", source))
            return Script(name, observable=observable, resizes=resizes)
        if base is None:
            return Script(name, adds_sensors=True, adds_actions=True, resizes=resizes)
        adds_sensors, adds_actions = "SensorComponent" in base, "ActuatorComponent" in base
        return Script(
            name,
            adds_sensors=adds_sensors,
            adds_actions=adds_actions,
            resizes=resizes and not (adds_sensors or adds_actions),
        )

    def _base_class(self, path: Path | None) -> tuple[str | None, str]:
        """The Unity class that a script derives from, if its sources lead to one, and those sources."""
        sources = ""
        for _ in range(_MAX_BASES):
            if path is None:
                break
            try:
                source = _COMMENTS_AND_STRINGS.sub("", read_text(path, 4 << 20))
            except InputError:
                break
            sources += source
            declared = re.search(rf"\bclass\s+{re.escape(path.stem)}\s*(?:<[^>]{{0,200}}>\s*)?:\s*([\w.]+)", source)
            if not declared:
                break
            base = declared[1].rpartition(".")[2]
            if base in _PLAIN_BASES or re.search(r"(Sensor|Actuator)Component(Base|[23]D)?$", base):
                return base, sources
            path = self._by_class.get(base)
        return None, sources

    @cached_property
    def _by_class(self) -> dict[str, Path]:
        """Unity requires a component's file to be named after its class."""
        return {path.stem: path for path in reversed(list(self._guids.files(SCRIPTS)))}
