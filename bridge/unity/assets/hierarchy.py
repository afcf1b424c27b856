"""The objects of a prefab or scene as Unity would instantiate them.

Instances are never copied out. An object's key is the ids of the instances that lead to it, then its id in its own
file, and each question about it is passed down that chain, each level adding its own changes to the answer.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bridge.errors import InputError
from bridge.unity.assets.documents import Document, Fields, property_path, read_documents
from bridge.unity.assets.guids import MODELS, PREFABS, Guids

MAX_PREFAB_DEPTH = 32
MAX_PREFAB_OBJECTS = 1_000_000

Key = tuple[int, ...]

_SCRIPT, _INSTANCE = 114, 1001
_TRANSFORMS = (4, 224)
# Unity derives the id of an object in a nested prefab by XOR with the instance's id, and drops the sign bit.
_ID_BITS = (1 << 63) - 1
# The ids that the model importer gives to the root GameObject and Transform of every model.
_MODEL_ROOTS = (919132149155446097, -8679921383154817045 & _ID_BITS)
_ROOT: Key = (0,)
_LISTED = re.compile(r"- (?:component: )?\{fileID: (-?[1-9]\d{0,19})\}")


class Opaque:
    """A source that we cannot look into: an imported model, or a prefab that is `missing`."""

    size = 1

    def __init__(self, guid: str, missing: bool) -> None:
        self.guid, self.missing, self.root = guid, missing, _ROOT
        self.parts: dict[Key, None] = {}

    def resolve(self, file_id: int) -> Key:
        if file_id & _ID_BITS in _MODEL_ROOTS:
            return _ROOT
        self.parts[key := (file_id & _ID_BITS,)] = None
        return key


@dataclass(frozen=True)
class Instance:
    """One use of a prefab, with its changes. The object keys here are the source's."""

    document: Document
    source: "Asset | Opaque"

    @cached_property
    def overrides(self) -> dict[Key | None, dict[str, str]]:
        values = self.document.values
        overrides: dict[Key | None, dict[str, str]] = defaultdict(dict)
        for entry in self._entries("modifications"):
            path = property_path(values.get(f"{entry}.propertypath", ""))
            changes = overrides[self._target(f"{entry}.target")]
            changes[path] = values.get(f"{entry}.value", "")
            changes[f"{path}.guid"] = values.get(f"{entry}.objectreference.guid", "")
        return dict(overrides)

    @cached_property
    def removed(self) -> set[Key | None]:
        return {self._target(entry) for entry in self._entries("removedcomponents", "removedgameobjects")}

    def _entries(self, *lists: str) -> Iterator[str]:
        for name in lists:
            size = Fields(self.document, (self.document.values,)).number(f"modification.{name}.array.size")
            for index in range(min(size, len(self.document.values))):
                yield f"modification.{name}.array.data[{index}]"

    def _target(self, path: str) -> Key | None:
        file_id = self.document.values.get(f"{path}.fileid", "")
        return self.source.resolve(int(file_id)) if re.fullmatch(r"-?[0-9]{1,20}", file_id) else None


class Asset:
    """One prefab or scene. `sources` holds the prefabs read so far, by guid; `chain` the files that led here."""

    def __init__(
        self, path: Path, guids: Guids, sources: dict[str, "Asset | Opaque"], chain: tuple[Path, ...] = ()
    ) -> None:
        self.documents = read_documents(path)
        self.instances: dict[int, Instance] = {}
        for document in self.documents.values():
            if document.class_id == _INSTANCE and (guid := document.link("m_SourcePrefab|m_ParentPrefab")[1]):
                if guid not in sources:
                    sources[guid] = _read_source(guid, guids, sources, (*chain, path))
                self.instances[document.file_id] = Instance(document, sources[guid])
        used = [instance.source for instance in self.instances.values()]
        prefabs = {source for source in used if isinstance(source, Asset)}
        self.size: int = len(self.documents) + sum(source.size for source in used)
        self.depth: int = 1 + max((source.depth for source in prefabs), default=0)
        if self.depth > MAX_PREFAB_DEPTH or (chain and self.size > MAX_PREFAB_OBJECTS):
            raise _too_large(path)
        self._scripts: dict[Key | None, list[Key]] = defaultdict(list)
        self._children: dict[Key | None, list[Key]] = defaultdict(list)
        self._parents: dict[Key, Key | None] = {}
        self._transforms: dict[Key, Document] = {}
        self._by_guid: dict[str, list[Key]] = defaultdict(list)
        self._link()
        self.script_guids: set[str] = set(self._by_guid).union(*(source.script_guids for source in prefabs))
        self.root: Key = next(iter(self._children[None]), _ROOT)

    def _link(self) -> None:
        for document in self.documents.values():
            if document.stripped:
                continue
            if document.class_id == _SCRIPT:
                self._scripts[self.owner((document.file_id,))].append((document.file_id,))
                self._by_guid[document.link("m_Script")[1]].append((document.file_id,))
            elif document.class_id in _TRANSFORMS and (owner := self.owner((document.file_id,))):
                self._transforms[owner] = document
                self._attach(owner, document.link("m_Father")[0])
            elif instance := self.instances.get(document.file_id):
                self._attach((document.file_id, *instance.source.root), document.link("m_TransformParent")[0])

    def _attach(self, child: Key, transform_id: int) -> None:
        transform = self.resolve(transform_id)
        self._parents[child] = parent = self.owner(transform) if transform else None
        self._children[parent].append(child)

    def resolve(self, file_id: int) -> Key | None:
        """The object that this file, or a file that uses it, means by an id."""
        # Ids can be negative, and one recovered from a derived id has lost its sign bit.
        document = self.documents.get(file_id) or self.documents.get(file_id - _ID_BITS - 1)
        if document and not document.stripped:
            return (document.file_id,)
        if document:
            instance_id = document.link("m_PrefabInstance|m_PrefabInternal")[0]
            source_id = document.link("m_CorrespondingSourceObject|m_PrefabParentObject")[0]
        elif file_id and (instance_id := self._nested_ids.get(file_id & _ID_BITS, self._opaque_base)):
            source_id = (file_id ^ instance_id) & _ID_BITS
        else:
            return None
        instance = self.instances.get(instance_id)
        inner = instance.source.resolve(source_id) if instance else None
        return (instance_id, *inner) if inner else None

    @cached_property
    def _nested_ids(self) -> dict[int, int]:
        """For the derived id of each object of each instance, that instance."""
        return {
            (instance_id ^ inner) & _ID_BITS: instance_id
            for instance_id, instance in self.instances.items()
            if isinstance(instance.source, Asset)
            for inner in (*instance.source.documents, *instance.source._nested_ids)
        }

    @cached_property
    def _opaque_base(self) -> int:
        """In a variant of a model, the instance to which any id that we cannot place must belong; else 0."""
        opaque = (instance.document for instance in self.instances.values() if isinstance(instance.source, Opaque))
        return next((document.file_id for document in opaque if not document.link("m_TransformParent")[0]), 0)

    def scripts_of_kind(self, guid: str) -> Iterator[Key]:
        """Every component that runs one script, those on removed objects included."""
        yield from self._by_guid.get(guid, ())
        for instance_id, instance in self.instances.items():
            if isinstance(instance.source, Asset) and guid in instance.source.script_guids:
                inner = instance.source.scripts_of_kind(guid)
                yield from ((instance_id, *key) for key in inner if key not in instance.removed)

    def source(self, key: Key) -> "Asset | Opaque":
        """The file in which an object is defined."""
        if len(key) == 1:
            return self
        source = self.instances[key[0]].source
        return source.source(key[1:]) if isinstance(source, Asset) else source

    def document(self, key: Key) -> Document | None:
        source = self.source(key)
        return source.documents.get(key[-1]) if isinstance(source, Asset) else None

    def overrides(self, key: Key) -> tuple[dict[str, str], ...]:
        """The changes to an object, the outermost last."""
        return tuple(reversed([instance.overrides.get(inner, {}) for instance, inner in self._levels(key)]))

    def is_removed(self, key: Key) -> bool:
        return any(inner in instance.removed for instance, inner in self._levels(key))

    def owner(self, key: Key) -> Key | None:
        """The GameObject that a component is on."""
        source = self.source(key)
        if isinstance(source, Opaque):
            return key
        document = source.documents.get(key[-1])
        inner = source.resolve(document.link("m_GameObject")[0]) if document else None
        return key[:-1] + inner if inner else None

    def parent(self, key: Key) -> Key | None:
        for prefix, asset, inner in self._views(key):
            parent = asset._parents.get(inner) if isinstance(asset, Asset) else None if inner == _ROOT else _ROOT
            if parent:
                return prefix + parent
        return None

    def children(self, key: Key) -> list[Key]:
        """The GameObjects directly under one. Any part of an opaque source may be under any other."""
        children = [
            prefix + child
            for prefix, asset, inner in self._views(key)
            for child in (asset._children.get(inner, ()) if isinstance(asset, Asset) else asset.parts)
        ]
        return [child for child in children if not self.is_removed(child)]

    def scripts(self, key: Key) -> list[Key]:
        """The script components on a GameObject."""
        views = [(prefix, asset, inner) for prefix, asset, inner in self._views(key) if isinstance(asset, Asset)]
        scripts = [prefix + script for prefix, asset, inner in views[::-1] for script in asset._scripts.get(inner, ())]
        return [script for script in scripts if not self.is_removed(script)]

    def is_whole(self, key: Key) -> bool:
        """Whether the file holds every component and child that a GameObject lists, as a cut-off one does not."""
        source = self.source(key)
        if isinstance(source, Opaque):
            return True
        listing = (source.documents.get(key[-1]), source._transforms.get(key[-1:]))
        return all(int(i) in source.documents for part in listing if part for i in _LISTED.findall(part.text))

    def _views(self, key: Key) -> Iterator[tuple[Key, "Asset | Opaque", Key]]:
        """Each file that knows an object, from this one inward, with the key split at that file."""
        yield (), self, key
        for depth, (instance, inner) in enumerate(self._levels(key), 1):
            yield key[:depth], instance.source, inner

    def _levels(self, key: Key) -> Iterator[tuple[Instance, Key]]:
        asset: Asset | Opaque = self
        while len(key) > 1 and isinstance(asset, Asset):
            instance, key = asset.instances[key[0]], key[1:]
            yield instance, key
            asset = instance.source


def _read_source(
    guid: str, guids: Guids, sources: dict[str, Asset | Opaque], chain: tuple[Path, ...]
) -> Asset | Opaque:
    path = guids.find(guid, PREFABS)
    if path is None:
        return Opaque(guid, missing=guids.find(guid, MODELS) is None)
    if path in chain:
        loop = " > ".join(file.name for file in (*chain[chain.index(path) :], path))
        raise InputError(f"{path} includes itself ({loop}). Remove one of these instances.", code="damaged-file")
    if len(chain) > MAX_PREFAB_DEPTH:
        raise _too_large(path)
    return Asset(path, guids, sources, chain)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is past the limits for nested prefabs ({MAX_PREFAB_DEPTH} levels, {MAX_PREFAB_OBJECTS:,} objects in "
        "one prefab). Give the agent's own prefab.",
        code="too-large",
    )
