import contextlib
import pickle
import random

import numpy as np
import onnx
import pytest

from bridge.check import check
from bridge.errors import BridgeError, InputError
from bridge.runner import Runner, open_session, read_model
from tests.runner.sketch import legacy, sound, weights, with_random_operators

SOUND = sound().model().SerializeToString()


@pytest.mark.parametrize(
    ("name", "data", "code", "words"),
    [
        ("notes.onnx", b"hello, this is text", "not-onnx", "not an ONNX file"),
        ("Walker.nn", b"\x10" + bytes(7) + b"\x02\x00\x00\x00", "not-onnx", "Barracuda"),
        ("renamed.onnx", b"\x10" + bytes(7) + b"\x02\x00\x00\x00", "not-onnx", ".nn"),
        ("Walker.sentis", b"\x40\x01\x00\x00\x0c\x00\x00\x00", "not-onnx", "Sentis"),
        ("cut.onnx", SOUND[: len(SOUND) // 2], "damaged-file", "cut off"),
        ("tail.onnx", SOUND[:-6], "damaged-file", "cut off"),
        ("lfs.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "lfs-pointer", "Git LFS"),
        ("model.zip", b"PK\x03\x04rest", "not-onnx", "mlagents-bridge convert"),
        ("state.pkl", pickle.dumps({}), "not-onnx", "pickle"),
        ("page.onnx", b"\n\n<!DOCTYPE html>", "not-onnx", "web page"),
        ("Agent.prefab", b"%YAML 1.1\n", "not-onnx", "--behavior"),
        ("empty.onnx", b"", "damaged-file", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_a_file_is_instead(tmp_path, name, data, code, words):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError) as caught:
        read_model(tmp_path / name)
    assert caught.value.code == code
    assert name in str(caught.value)
    assert words in str(caught.value)


def save_with_side_file(folder, location=None):
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(sound().model(), path, save_as_external_data=True, location="weights.bin", size_threshold=70)
    if location:
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            for entry in tensor.external_data:
                entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(model.SerializeToString())
    return path


def test_side_weights_are_brought_inside(tmp_path):
    model = read_model(save_with_side_file(tmp_path / "a"))
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == "features.1")
    assert np.array_equal(np.frombuffer(tensor.raw_data, np.float32).reshape(6, 4), weights(6, 4))
    assert open_session(model).get_inputs()[0].name == "obs_0"


@pytest.mark.parametrize("location", ["../a/weights.bin", "..\\a\\weights.bin", "{root}/a/weights.bin", "C:\\w.bin"])
def test_side_weights_never_come_from_another_folder(tmp_path, location):
    save_with_side_file(tmp_path / "a")
    with pytest.raises(InputError, match="outside its own folder"):
        read_model(save_with_side_file(tmp_path / "b", location.format(root=tmp_path)))


def test_side_weights_do_not_follow_a_link_out_of_the_folder(tmp_path):
    save_with_side_file(tmp_path / "a")
    path = save_with_side_file(tmp_path / "b", "link.bin")
    try:
        (tmp_path / "b" / "link.bin").symlink_to(tmp_path / "a" / "weights.bin")
    except OSError:
        pytest.skip("this account may not make links")
    with pytest.raises(InputError, match="outside its own folder"):
        read_model(path)


def test_a_missing_or_short_side_file_is_named(tmp_path):
    path = save_with_side_file(tmp_path / "a")
    (path.parent / "weights.bin").write_bytes(b"short")
    with pytest.raises(InputError, match=r"weights\.bin.*cut off"):
        read_model(path)
    (path.parent / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"weights\.bin.*missing"):
        read_model(path)
    assert set(check(path, graph_only=True).verdicts.values()) == {"fails"}


def test_bytes_cannot_pull_weights_from_the_working_folder(tmp_path, monkeypatch):
    path = save_with_side_file(tmp_path / "a")
    monkeypatch.chdir(path.parent)
    with pytest.raises(InputError, match="side file"):
        Runner(path.read_bytes())


@pytest.mark.parametrize("sketch", [sound, with_random_operators, legacy])
def test_a_mutated_model_gives_a_result_or_our_own_error(tmp_path, sketch):
    original, dice, results = sketch().model().SerializeToString(), random.Random(0), 0
    for _ in range(60):
        data = bytearray(original)
        for _ in range(dice.randint(1, 2)):
            data[dice.randrange(len(data))] = dice.choice([0, 1, 2, 3, 7, 127, 255, dice.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(data)
        with contextlib.suppress(BridgeError):
            results += bool(check(tmp_path / "m.onnx").verdicts)
            runner = Runner(tmp_path / "m.onnx", branches=(2, 3))
            runner.act([np.zeros((2, *sensor.shape)) for sensor in runner.behavior.sensors])
    assert results > 10
