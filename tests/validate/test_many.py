"""A folder of models, in each way to play. The Editor and the player are simulated."""

import logging
import threading

import pytest

from bridge.errors import InputError
from bridge.unity.simulated.client import Client
from bridge.unity.simulated.game import BalanceGame
from bridge.validate import validate_many
from tests.unity.simulated.scripted import free_port
from tests.validate.models import BALL, balancing_model, codes, linear_model
from tests.validate.recorded import play, save


@pytest.fixture
def folder(tmp_path):
    """The first model drops its ball, and the second keeps it up."""
    (tmp_path / "models").mkdir()
    linear_model(tmp_path / "models/m-1.onnx", BALL)
    balancing_model(tmp_path / "models/m-2.onnx")
    return tmp_path / "models"


def test_in_the_editor_play_is_asked_for_each_model(folder, caplog, monkeypatch):
    port = free_port()

    def press_play_when_asked(record):
        if record.msg.startswith("Press Play"):
            threading.Thread(target=Client(port).play, args=[BalanceGame()], daemon=True).start()
        return True

    monkeypatch.setattr(logging.getLogger("bridge"), "filters", [press_play_when_asked])
    results = validate_many(folder, editor=True, port=port, episodes=3)
    assert [(result.rank, result.winner) for result in results] == [(2, False), (1, True)]
    assert {result.played for result in results} == {"3DBall in the simulated player"}
    prompt = "Press Play in the Unity Editor within 60 s."
    names = [f"Model {number} of 2 is {folder / f'm-{number}.onnx'}." for number in (1, 2)]
    assert caplog.messages == [names[0], prompt, names[1], prompt]


def test_an_editor_that_does_not_connect_is_waited_for_once(folder, caplog):
    (folder / "m-0.onnx").write_text("A broken model says nothing about the Editor.")
    _, waited, skipped = validate_many(folder, editor=True, port=free_port(), timeout=0.1)
    assert (codes(waited), codes(skipped)) == (["player-timeout"], ["player-failed"])
    assert "Not played" in skipped.findings[0].message and caplog.text.count("Press Play") == 1


def test_shipped_models_are_each_replayed_and_ranked(folder):
    results = validate_many(folder / "m-*.onnx", "simulated", shipped=True, deterministic=True, episodes=2)
    assert [(result.mode, result.rank) for result in results] == [("shipped", 2), ("shipped", 1)]
    assert results[1].mean_reward == pytest.approx(20) and results[1].replays[0].compared == 400


def test_a_demo_shows_which_model_played_and_ranks_none(folder, tmp_path):
    demo = save(tmp_path / "a.demo", play(folder / "m-2.onnx", [30]), BALL)
    other, own = validate_many(folder, demo=demo)
    assert (codes(other), codes(own), other.rank, own.rank) == (["actions-differ"], [], None, None)
    with pytest.raises(InputError, match=r"b\.demo does not exist"):
        validate_many(folder, demo=tmp_path / "b.demo")
