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

ObjectKey = tuple[int, ...]

_SCRIPT, _INSTANCE = 114, 1001
_TRANSFORMS = (4, 224)
# Unity derives the id of an object in a nested prefab by XOR with the instance's id, and drops the sign bit.
_ID_BITS = (1 << 63) - 1
# The ids that the model importer gives to the root GameObject and Transform of every model.
_MODEL_ROOTS = (919132149155446097, -8679921383154817045 & _ID_BITS)
_ROOT: ObjectKey = (0,)
_LISTED = re.compile(r"- (?:component: )?\{fileID: (-?[1-9]\d{0,19})\}")


class OpaqueSource:
    """A source that we cannot look into: an imported model, or a prefab that is `missing`."""

    size = 1

    def __init__(self, guid: str, *, missing: bool) -> None:
        self.guid = guid
        self.missing = missing
        self.root = _ROOT
        self.parts: dict[ObjectKey, None] = {}

    def resolve(self, file_id: int) -> ObjectKey:
        """The object with this id. All that we know of `parts` is that a file has referred to them."""
        if file_id & _ID_BITS in _MODEL_ROOTS:
            return _ROOT
        key = (file_id & _ID_BITS,)
        self.parts[key] = None
        return key


@dataclass(frozen=True)
class Instance:
    """One use of a prefab, with its changes. The object keys here are the source's."""

    document: Document
    source: "Asset | OpaqueSource"

    @cached_property
    def overrides(self) -> dict[ObjectKey | None, dict[str, str]]:
        values = self.document.values
        overrides: dict[ObjectKey | None, dict[str, str]] = defaultdict(dict)
        for entry in self._entries("modifications"):
            path = property_path(values.get(f"{entry}.propertypath", ""))
            changes = overrides[self._target(f"{entry}.target")]
            changes[path] = values.get(f"{entry}.value", "")
            changes[f"{path}.guid"] = values.get(f"{entry}.objectreference.guid", "")
        return dict(overrides)

    @cached_property
    def removed(self) -> set[ObjectKey | None]:
        return {self._target(entry) for entry in self._entries("removedcomponents", "removedgameobjects")}

    def _entries(self, *lists: str) -> Iterator[str]:
        for name in lists:
            size = Fields(self.document, (self.document.values,)).number(f"modification.{name}.array.size")
            for index in range(min(size, len(self.document.values))):
                yield f"modification.{name}.array.data[{index}]"

    def _target(self, path: str) -> ObjectKey | None:
        file_id = self.document.values.get(f"{path}.fileid", "")
        return self.source.resolve(int(file_id)) if re.fullmatch(r"-?[0-9]{1,20}", file_id) else None


class Asset:
    """One prefab or scene. `sources` holds the prefabs read so far, by guid; `chain` the files that led here."""

    def __init__(
        self, path: Path, guids: Guids, sources: dict[str, "Asset | OpaqueSource"], chain: tuple[Path, ...] = ()
    ) -> None:
        self.documents = read_documents(path)
        self.instances: dict[int, Instance] = {}
        for document in self.documents.values():
            if document.class_id != _INSTANCE:
                continue
            guid = document.link("m_SourcePrefab|m_ParentPrefab").guid
            if guid:
                if guid not in sources:
                    sources[guid] = _read_source(guid, guids, sources, (*chain, path))
                self.instances[document.file_id] = Instance(document, sources[guid])
        used = [instance.source for instance in self.instances.values()]
        prefabs = {source for source in used if isinstance(source, Asset)}
        self.size: int = len(self.documents) + sum(source.size for source in used)
        self.depth: int = 1 + max((source.depth for source in prefabs), default=0)
        if self.depth > MAX_PREFAB_DEPTH or (chain and self.size > MAX_PREFAB_OBJECTS):
            raise _too_large(path)
        self._scripts: dict[ObjectKey | None, list[ObjectKey]] = defaultdict(list)
        self._children: dict[ObjectKey | None, list[ObjectKey]] = defaultdict(list)
        self._parents: dict[ObjectKey, ObjectKey | None] = {}
        self._transforms: dict[ObjectKey, Document] = {}
        self._by_guid: dict[str, list[ObjectKey]] = defaultdict(list)
        self._link()
        self.script_guids: set[str] = set(self._by_guid)
        for prefab in prefabs:
            self.script_guids |= prefab.script_guids
        self.root: ObjectKey = next(iter(self._children[None]), _ROOT)

    def _link(self) -> None:
        """Note each object's scripts, parent and children, as far as this file gives them."""
        for document in self.documents.values():
            if document.stripped:
                continue
            key = (document.file_id,)
            if document.class_id == _SCRIPT:
                self._scripts[self.owner(key)].append(key)
                self._by_guid[document.link("m_Script").guid].append(key)
            elif document.class_id in _TRANSFORMS:
                owner = self.owner(key)
                if owner:
                    self._transforms[owner] = document
                    self._attach(owner, document.link("m_Father").file_id)
            elif document.file_id in self.instances:
                root = key + self.instances[document.file_id].source.root
                self._attach(root, document.link("m_TransformParent").file_id)

    def _attach(self, child: ObjectKey, transform_id: int) -> None:
        transform = self.resolve(transform_id)
        parent = self.owner(transform) if transform else None
        self._parents[child] = parent
        self._children[parent].append(child)

    def resolve(self, file_id: int) -> ObjectKey | None:
        """The object that this file, or a file that uses it, means by an id."""
        # Ids can be negative, and one recovered from a derived id has lost its sign bit.
        document = self.documents.get(file_id) or self.documents.get(file_id - _ID_BITS - 1)
        if document and not document.stripped:
            return (document.file_id,)
        if document:
            instance_id = document.link("m_PrefabInstance|m_PrefabInternal").file_id
            source_id = document.link("m_CorrespondingSourceObject|m_PrefabParentObject").file_id
        elif file_id:
            instance_id = self._nested_ids.get(file_id & _ID_BITS, self._opaque_base)
            source_id = (file_id ^ instance_id) & _ID_BITS
        else:
            return None
        instance = self.instances.get(instance_id)
        inner = instance.source.resolve(source_id) if instance else None
        return (instance_id, *inner) if inner else None

    @cached_property
    def _nested_ids(self) -> dict[int, int]:
        """For the derived id of each object of each instance, that instance."""
        nested = {}
        for instance_id, instance in self.instances.items():
            if isinstance(instance.source, Asset):
                for inner_id in (*instance.source.documents, *instance.source._nested_ids):
                    nested[(instance_id ^ inner_id) & _ID_BITS] = instance_id
        return nested

    @cached_property
    def _opaque_base(self) -> int:
        """In a variant of a model, the instance to which any id that we cannot place must belong; else 0."""
        for instance_id, instance in self.instances.items():
            if isinstance(instance.source, OpaqueSource) and not instance.document.link("m_TransformParent").file_id:
                return instance_id
        return 0

    def scripts_of_kind(self, guid: str) -> Iterator[ObjectKey]:
        """Every component that runs one script, those on removed objects included."""
        yield from self._by_guid.get(guid, ())
        for instance_id, instance in self.instances.items():
            if isinstance(instance.source, Asset) and guid in instance.source.script_guids:
                inner = instance.source.scripts_of_kind(guid)
                yield from ((instance_id, *key) for key in inner if key not in instance.removed)

    def source(self, key: ObjectKey) -> "Asset | OpaqueSource":
        """The file in which an object is defined."""
        if len(key) == 1:
            return self
        source = self.instances[key[0]].source
        return source.source(key[1:]) if isinstance(source, Asset) else source

    def document(self, key: ObjectKey) -> Document | None:
        """What defines an object, unless that is in a source that we cannot look into."""
        source = self.source(key)
        return source.documents.get(key[-1]) if isinstance(source, Asset) else None

    def overrides(self, key: ObjectKey) -> tuple[dict[str, str], ...]:
        """The changes to an object, the outermost last."""
        outermost_first = [instance.overrides.get(inner, {}) for instance, inner in self._levels(key)]
        return tuple(reversed(outermost_first))

    def is_removed(self, key: ObjectKey) -> bool:
        """Whether any of the instances that lead to an object removes it."""
        return any(inner in instance.removed for instance, inner in self._levels(key))

    def owner(self, key: ObjectKey) -> ObjectKey | None:
        """The GameObject that a component is on."""
        source = self.source(key)
        if isinstance(source, OpaqueSource):
            return key
        document = source.documents.get(key[-1])
        inner = source.resolve(document.link("m_GameObject").file_id) if document else None
        return key[:-1] + inner if inner else None

    def parent(self, key: ObjectKey) -> ObjectKey | None:
        """The GameObject directly above one."""
        for prefix, asset, inner in self._views(key):
            if isinstance(asset, Asset):
                parent = asset._parents.get(inner)
                if parent:
                    return prefix + parent
            elif inner != _ROOT:
                return prefix + _ROOT
        return None

    def children(self, key: ObjectKey) -> list[ObjectKey]:
        """The GameObjects directly under one. Any part of an opaque source may be under any other."""
        children = []
        for prefix, asset, inner in self._views(key):
            below = asset._children.get(inner, []) if isinstance(asset, Asset) else list(asset.parts)
            children += [prefix + child for child in below]
        return [child for child in children if not self.is_removed(child)]

    def scripts(self, key: ObjectKey) -> list[ObjectKey]:
        """The script components on a GameObject, those of the innermost prefab first."""
        scripts = []
        for prefix, asset, inner in reversed(list(self._views(key))):
            if isinstance(asset, Asset):
                scripts += [prefix + script for script in asset._scripts.get(inner, ())]
        return [script for script in scripts if not self.is_removed(script)]

    def is_whole(self, key: ObjectKey) -> bool:
        """Whether the file holds every component and child that a GameObject lists, as a cut-off one does not."""
        source = self.source(key)
        if isinstance(source, OpaqueSource):
            return True
        listed = []
        for document in (source.documents.get(key[-1]), source._transforms.get(key[-1:])):
            if document:
                listed += _LISTED.findall(document.text)
        return all(int(file_id) in source.documents for file_id in listed)

    def _views(self, key: ObjectKey) -> Iterator[tuple[ObjectKey, "Asset | OpaqueSource", ObjectKey]]:
        """Each file that knows an object, from this one inward, with the key split at that file."""
        yield (), self, key
        for depth, (instance, inner) in enumerate(self._levels(key), 1):
            yield key[:depth], instance.source, inner

    def _levels(self, key: ObjectKey) -> Iterator[tuple[Instance, ObjectKey]]:
        """Each instance that leads to an object, from the outermost in, with the object's key in its source."""
        asset: Asset | OpaqueSource = self
        while len(key) > 1 and isinstance(asset, Asset):
            instance, key = asset.instances[key[0]], key[1:]
            yield instance, key
            asset = instance.source


def _read_source(
    guid: str, guids: Guids, sources: dict[str, Asset | OpaqueSource], chain: tuple[Path, ...]
) -> Asset | OpaqueSource:
    path = guids.find(guid, PREFABS)
    if path is None:
        return OpaqueSource(guid, missing=guids.find(guid, MODELS) is None)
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
