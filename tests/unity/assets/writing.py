"""Small prefabs, scenes and demos, written as Unity writes them."""

import hashlib
import io
import struct
import textwrap

import numpy as np
from PIL import Image

PARAMETERS = "5d1c4e0b1822b495aa52bc52839ecb30"
RAYS_3D = "6bb6b867a41448888c1cd4f99643ad71"
RAYS_2D = "f67c7e722ba14acd9153bb4488bff6e4"
CAMERA = "282f342c2ab144bf38be65d4d0c4e07d"
TEXTURE = "132e1194facb64429b007ea1edf562d0"
VECTOR = "38b7cc1f5819445aa85e9a9b054552dc"
BUFFER = "dd8012d5925524537b27131fef517017"
GRID = "2a501962d056745d1a30e99146ee39fe"


def guid(name):
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def save(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = "" if path.suffix in (".cs", ".fbx") else "%YAML 1.1\n%TAG !u! tag:unity3d.com,2011:\n"
    path.write_text(head + "".join(documents), encoding="utf-8")
    path.with_name(f"{path.name}.meta").write_text(f"fileFormatVersion: 2\nguid: {guid(path.name)}\n")
    return path


def game_object(file_id, parent=0, active=1):
    """A GameObject, and its Transform under the next id. `parent` is a Transform."""
    return (
        f"--- !u!1 &{file_id}\nGameObject:\n  m_Component:\n  - component: {{fileID: {file_id + 1}}}\n"
        f"  m_Name: Café\n  m_IsActive: {active}\n"
        f"--- !u!4 &{file_id + 1}\nTransform:\n  m_GameObject: {{fileID: {file_id}}}\n"
        f"  m_Father: {{fileID: {parent}}}\n"
    )


def script(file_id, owner, kind, body=""):
    return (
        f"--- !u!114 &{file_id}\nMonoBehaviour:\n  m_GameObject: {{fileID: {owner}}}\n  m_Enabled: 1\n"
        f"  m_Script: {{fileID: 11500000, guid: {kind}, type: 3}}\n{textwrap.indent(body, '  ')}\n"
    )


def parameters(file_id, owner, name="Walker", size=8, stacks=1, continuous=2, branches="", extra=""):
    body = (
        f"m_BrainParameters:\n  VectorObservationSize: {size}\n  NumStackedVectorObservations: {stacks}\n"
        f"  m_ActionSpec:\n    m_NumContinuousActions: {continuous}\n    BranchSizes: {branches}\n"
        f"  hasUpgradedBrainParametersWithActionSpec: 1\nm_BehaviorName: {name}\n{extra}"
    )
    return script(file_id, owner, PARAMETERS, body)


def agent(**fields):
    """GameObject 10, Transform 11 and Behavior Parameters 12."""
    return game_object(10) + parameters(12, 10, **fields)


def vector(file_id, owner, name, size):
    return script(file_id, owner, VECTOR, f"m_SensorName: {name}\nm_ObservationSize: {size}")


def instance(file_id, source, changes=(), parent=0, components=(), objects=()):
    """`changes` are (target, property path, value); `components` and `objects` are those removed."""

    def link(target):
        return f"{{fileID: {target}, guid: {guid(source)},\n        type: 3}}"

    def items(lines):
        return "".join(f"\n    - {line}" for line in lines) or " []"

    modifications = (
        f"target: {link(target)}\n      propertyPath: {path}\n"
        + (f"      value: \n      objectReference: {value}" if "fileID" in str(value) else f"      value: {value}")
        for target, path, value in changes
    )
    return (
        f"--- !u!1001 &{file_id}\nPrefabInstance:\n  m_Modification:\n    m_TransformParent: {{fileID: {parent}}}\n"
        f"    m_Modifications:{items(modifications)}\n    m_RemovedComponents:{items(map(link, components))}\n"
        f"    m_RemovedGameObjects:{items(map(link, objects))}\n  m_SourcePrefab: {link(100100000)}\n"
    )


def stripped(class_id, file_id, instance_id, source_id):
    return (
        f"--- !u!{class_id} &{file_id} stripped\nObject:\n  m_CorrespondingSourceObject: {{fileID: {source_id}}}\n"
        f"  m_PrefabInstance: {{fileID: {instance_id}}}\n"
    )


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, list):
        value = b"".join(map(varint, value))
    return varint(number << 3 | 2) + varint(len(value)) + value


def floats(values):
    return struct.pack(f"<{np.size(values)}f", *np.ravel(values))


def observation(shape, values=None, pictures=(), mapping=(), dimensions=(), name=""):
    """`pictures` are [H, W, 3] bytes."""
    stream = io.BytesIO()
    for picture in pictures:
        Image.fromarray(picture).save(stream, "PNG")
    data = field(2, 1) + field(3, stream.getvalue()) if pictures else field(4, field(1, floats(values)))
    return field(1, list(shape)) + data + field(5, list(mapping)) + field(6, list(dimensions)) + field(8, name.encode())


def demo(steps, continuous=2, branches=(), action=b"", mask=(), claimed=None):
    """`steps` holds the observations of each step."""
    meta = field(1, 1) + field(2, b"Expert") + field(3, len(steps) if claimed is None else claimed)
    brain = field(7, b"Walker?team=1") + field(9, field(1, continuous) + field(3, list(branches)))
    infos = (field(11, list(mask)) + b"".join(field(13, item) for item in step) for step in steps)
    messages = [brain, *(field(1, info) + field(2, action) for info in infos)]
    return (varint(len(meta)) + meta).ljust(33, b"\0") + b"".join(varint(len(item)) + item for item in messages)
