"""Telling what a script component is: by its guid, its class name, or its C# source where the project has it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bridge.errors import InputError
from bridge.files import read_text
from bridge.unity.assets.documents import Document
from bridge.unity.assets.guids import SCRIPTS, Guids
from bridge.unity.assets.stock_scripts import STOCK_SCRIPTS

_PLAIN_BASES = ("MonoBehaviour", "NetworkBehaviour", "UIBehaviour", "AbstractBoard", "DecisionRequester", "Agent")
_MAX_BASES = 16
_COMMENTS_AND_STRINGS = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?')
# A class's name, and that of its first base without the namespace.
_CLASS = re.compile(r"\bclass\s+(\w+)\s*(?:<[^>]{0,200}>\s*)?:\s*(?:\w{1,100}\.){0,9}(\w+)")
_RESIZES = re.compile(
    r"\.(?:VectorObservationSize|NumStackedVectorObservations|ActionSpec|DetectableTags|RaysPerDirection|"
    r"ObservationStacks|MaxNumObservables|ObservableSize|ObservationSize|GridSize)\s*[-+*]?=(?!=)|"
    r"AddComponent<\w{0,80}(?:Sensor|Actuator)"
)


@dataclass(frozen=True)
class Script:
    """What a script may add to an agent. `stock` ones come with a known package, and `name` is then their class.

    `decides_at_start` says that it requests a decision whenever an episode begins.
    """

    name: str
    stock: bool = False
    adds_sensors: bool = False
    adds_actions: bool = False
    observable: bool = False
    resizes: bool = False
    decides_at_start: bool = False

    @staticmethod
    def of_stock(name: str) -> "Script":
        return Script(
            name, stock=True, adds_sensors="SensorComponent" in name, adds_actions="ActuatorComponent" in name
        )


class Scripts:
    """Identifies the scripts of one project, each once."""

    def __init__(self, guids: Guids) -> None:
        self._guids = guids
        self._known: dict[str, Script] = {guid: Script.of_stock(name) for guid, name in STOCK_SCRIPTS.items()}

    def identify(self, document: Document) -> Script:
        """The script that a component runs."""
        file_id, guid = document.link("m_Script")
        if guid in STOCK_SCRIPTS:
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
        if name.startswith(("Unity.", "UnityEngine.", "TMPro.", "Cinemachine.")):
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
            return Script(name, observable=observable, resizes=resizes, decides_at_start=_decides_at_start(source))
        if base is None:
            return Script(name, adds_sensors=True, adds_actions=True, resizes=resizes)
        adds_sensors = "SensorComponent" in base
        adds_actions = "ActuatorComponent" in base
        return Script(
            name,
            adds_sensors=adds_sensors,
            adds_actions=adds_actions,
            resizes=resizes and not (adds_sensors or adds_actions),
        )

    def _base_class(self, path: Path | None) -> tuple[str | None, str]:
        """The Unity class that a script derives from, if its sources lead to one, and those sources."""
        sources = ""
        name = path.stem if path else ""
        for _ in range(_MAX_BASES):
            if path is None:
                break
            source = _code(path)
            sources += source
            bases = dict(_CLASS.findall(source))
            if name not in bases and not re.search(rf"\bclass\s+{re.escape(name)}\b", source):
                # From Unity 2022.2, a file's one component may have any name.
                most_derived = [derived for derived in bases if derived not in bases.values()]
                if len(most_derived) == 1:
                    name = most_derived[0]
            if name not in bases:
                break
            name = bases[name]
            if name in _PLAIN_BASES or re.search(r"(Sensor|Actuator)Component(Base|[23]D)?$", name):
                return name, sources
            if name not in bases:
                path = self._by_file_name.get(name)
        return None, sources

    @cached_property
    def _by_file_name(self) -> dict[str, Path]:
        """A base class is looked for in the file that is named after it."""
        return {path.stem: path for path in reversed(list(self._guids.files(SCRIPTS)))}


def _code(path: Path) -> str:
    """A C# file without its comments and strings; nothing if it cannot be read."""
    try:
        return _COMMENTS_AND_STRINGS.sub("", read_text(path, 4 << 20))
    except InputError:
        return ""


def _decides_at_start(source: str) -> bool:
    """Whether OnEpisodeBegin calls RequestDecision() in a statement of its own, outside any inner block."""
    method = re.search(r"\bvoid\s+OnEpisodeBegin\s*\(\s*\)\s*(\{|=>)", source)
    if not method:
        return False
    depth = 0
    for statement in re.finditer(r"([^;{}]*)([;{}])", source[method.end() :]):
        text = "".join(statement[1].split())
        if depth == 0 and text in ("RequestDecision()", "this.RequestDecision()"):
            return True
        depth += {"{": 1, "}": -1, ";": 0}[statement[2]]
        if depth < 0 or method[1] == "=>" or text.endswith("return"):
            break
    return False
