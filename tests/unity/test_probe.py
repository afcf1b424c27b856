"""The probe's Python side, against the simulated player's responder."""

import random
import uuid

import numpy as np
import onnx
import onnxruntime
import pytest

from bridge.errors import PlayerError, UnsupportedError
from bridge.unity.probe import Probe, wire
from bridge.unity.probe.wire import Answer, Kind, Request, Status
from bridge.unity.simulated.responder import Responder
from tests.mutations import rounds

MODEL = onnx.parser.parse_model("""
    <ir_version: 7, opset_import: ["": 13]>
    graph (float[B, 2, 3] obs_0) => (float[B, 6] continuous_actions, int64[B, 1] discrete_actions) {
        flat = Flatten(obs_0)
        continuous_actions = Tanh(flat)
        discrete_actions = ArgMax<axis = 1>(flat)
    }
""").SerializeToString()
OUTPUTS = ["continuous_actions", "discrete_actions"]
INPUTS = {"obs_0": np.random.default_rng(0).normal(size=(9, 2, 3)).astype(np.float32)}
ANSWER = Answer(Status.OK, "sentis-2.1.0", "ab" * 32, "é", {"a": np.ones((2, 3), np.float32)})
REQUEST = Request(Kind.RUN, "ab" * 32, b"model", {"obs_0": np.ones((2, 3), np.float32)}, ("a", "b"))


def run(responder):
    return Probe(responder.reply).load(MODEL, "model.onnx").run(INPUTS, OUTPUTS)


def expected(observations=INPUTS["obs_0"]):
    return dict(zip(OUTPUTS, onnxruntime.InferenceSession(MODEL).run(OUTPUTS, {"obs_0": observations}), strict=True))


def test_the_responder_answers_as_onnxruntime_does():
    np.testing.assert_equal(run(Responder()), expected())


def test_the_responder_can_answer_wrongly():
    outputs, right = run(Responder(error=0.05)), expected()
    np.testing.assert_allclose(outputs["continuous_actions"] - right["continuous_actions"], 0.05, atol=1e-6)
    assert (outputs["discrete_actions"] != right["discrete_actions"]).all()


def test_the_responder_can_lay_out_buffers_as_barracuda_does():
    swapped = INPUTS["obs_0"].reshape(9, 3, 2).swapaxes(1, 2)
    np.testing.assert_equal(run(Responder(swaps_buffer_axes=True)), expected(swapped))


def test_long_requests_travel_in_parts(monkeypatch):
    monkeypatch.setattr(wire, "PART_BYTES", 16)
    assert [part[0] for part in wire.parts(bytes(32))] == [1, 0]
    np.testing.assert_equal(run(Responder()), expected())


def test_other_channels_are_passed_over():
    other, responder = uuid.uuid4().bytes_le + b"\2\0\0\0hi", Responder()
    assert responder.reply(other) is None
    assert Probe(lambda data: other + responder.reply(other + data) + other).runtime == responder.runtime


def test_a_player_without_the_probe_is_told_how_to_add_it():
    with pytest.raises(PlayerError, match="unity install PROJECT") as caught:
        Probe(lambda data: b"")
    assert caught.value.code == "probe-missing"


def test_what_the_engine_throws_is_reported():
    with pytest.raises(PlayerError, match=r"could not load broken\.onnx: .*not valid ONNX") as caught:
        Probe(Responder().reply).load(b"not a model", "broken.onnx")
    assert caught.value.code == "engine-failed"


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (Answer(Status.OK, "sentis", "0" * 64).encode(), "about the model"),
        (b"\2" + ANSWER.encode()[1:], "version 2 of the protocol"),
        (ANSWER.encode() + b"\0", "past its end"),
        (b"", "cut short"),
    ],
)
def test_a_wrong_answer_is_refused(reply, text):
    with pytest.raises(PlayerError, match=text) as caught:
        Probe(lambda data: wire.frame(reply))
    assert caught.value.code == "probe-protocol"


def test_an_answer_without_the_outputs_asked_for_is_refused(monkeypatch):
    monkeypatch.setattr(Responder, "_run", lambda self, request: {})
    with pytest.raises(PlayerError, match="not rows of"):
        run(Responder())


def test_sizes_have_a_limit(monkeypatch):
    probe = Probe(Responder().reply)
    with pytest.raises(PlayerError, match="tensor of shape"):
        Answer.decode(Answer(Status.OK, "", outputs={"a": np.zeros((0, 1 << 20, 1 << 20), np.float32)}).encode())
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 200)
    with pytest.raises(UnsupportedError, match="limit"):
        probe.load(MODEL, "large.onnx")
    with pytest.raises(PlayerError, match="over the limit"):
        Answer.decode(ANSWER.encode() * 2)


@pytest.mark.parametrize("message", [ANSWER, REQUEST])
def test_damaged_messages_decode_or_raise_our_error(message):
    sound, chance, outcomes = wire.frame(message.encode()), random.Random(0), set()
    assert message.decode(wire.unframe(sound)).encode() == message.encode()
    for _ in rounds(3000):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([1, 1, 1, 4])] = bytes([chance.choice([0, 1, 9, 127, 255])])
        try:
            outcomes.add(type(message.decode(wire.unframe(bytes(data)) or b"")))
        except PlayerError as error:
            outcomes.add(error.code)
    assert outcomes == {type(message), "probe-protocol"}
