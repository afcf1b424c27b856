"""What comes over the wire, as a model gets it."""

import random
from collections import Counter

import numpy as np
import pytest

from bridge.errors import PlayerError
from bridge.profile.validation import PlayerSettings
from bridge.unity.player import envs
from bridge.unity.player.link import Link
from bridge.unity.player.session import Player
from tests.mutations import rounds
from tests.unity.simulated.scripted import ScriptedGame, Team, floats, pngs

NAME = "Agent?team=0"
FIRST, LAST = (1, 2, 2), (2, 2, 1)
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 6, 6), np.uint8)


class Replay(Link):
    """A link whose player has said all that it will."""

    port = 0

    def __init__(self, calls):
        self._waiting, self._received, self._answers = list(calls), 0, self

    def put(self, answer):
        pass

    def _wait(self):
        return self._waiting.pop(0)


def calls(team, version="4.0.0"):
    """The handshake's two, and the first report."""
    greeting = {"package_version": version, "communication_version": "1.5.0"}
    greeting["capabilities"] = {"baseRLCapabilities": True}
    messages = [
        envs.UnityMessageProto(header={"status": 200}, unity_output=output)
        for output in ({"rl_initialization_output": greeting}, {}, {})
    ]
    game = ScriptedGame(team)
    game.reset(0, {})
    game.report(messages[2].unity_output)
    return [message.SerializeToString() for message in messages]


def first_report(team, version="4.0.0"):
    player = Player(Replay(calls(team, version)), PlayerSettings(editor=True))
    return player.reset()[NAME], player


@pytest.mark.parametrize("described", [True, False])
@pytest.mark.parametrize("shape", [(1, 4, 5), (3, 4, 5), (5, 4, 3), (6, 6, 6), (3, 3, 3)])
@pytest.mark.parametrize("version", ["2.0.1", "2.3.0-exp.3", "3.0.0-exp.1", "3.0.0", "4.0.0", "4.0.1", "4.1.0"])
def test_png_and_raw_images_of_every_version_give_the_same_picture(version, shape, described):
    channels, height, width = shape
    picture = PIXELS[:channels, :height, :width]
    reported, properties = ((height, width, channels), LAST) if version < "3" else (shape, FIRST)
    properties = properties if described else ()
    planes = np.concatenate([picture, np.zeros((-channels % 3, height, width), np.uint8)])
    compressed = pngs(picture.repeat(3, axis=0) if channels == 1 else planes, reported, properties)
    raw = floats((picture if version >= "4.0.1" else picture.transpose(1, 2, 0)) / 255, reported, properties, "raw")

    report, player = first_report(Team(observations=(compressed, floats([1, 2]), raw), lengths=(3, 3)), version)

    assert [sensor.shape for sensor in player.behaviors[NAME].sensors] == [shape, (2,), shape]
    for images in report.observations[::2]:
        np.testing.assert_allclose(images, [picture / 255] * 2, atol=1e-7)
    scrambled = ["raw"] if "3" < version <= "4.0.0" and channels > 1 else []
    assert [sensor.name for sensor in player.scrambled_images(NAME)] == scrambled


@pytest.mark.parametrize(("channels", "mapping"), [(2, (0, 0, 0, 1, 1, 1)), (4, (0, 1, -1, 2, 3, -1)), (1, ())])
def test_channel_maps_are_followed_as_mlagents_envs_follows_them(channels, mapping):
    from mlagents_envs.rpc_utils import process_pixels

    sent = pngs(PIXELS[: len(mapping) or 3, :4, :5], (channels, 4, 5), FIRST, mapping)
    expected = process_pixels(sent["compressed_data"], channels, list(mapping)).transpose(2, 0, 1)
    np.testing.assert_allclose(first_report(Team(observations=(sent,)))[0].observations[0][0], expected, atol=1e-6)


def test_buffers_keep_their_rows_and_masks_turn_into_what_is_allowed():
    entities = [[1, 2, 3], [4, 5, 6]]
    report, _ = first_report(Team(observations=(floats(entities),), branches=(2, 3), forbidden=(1, 0, 0, 0, 1)))
    assert report.observations[0].tolist() == [entities]
    assert report.masks.tolist() == [[0, 1, 1, 1, 0]]


@pytest.mark.parametrize(
    ("team", "words"),
    [
        (Team(observations=(floats([1, 2], [3]),)), "cannot be read"),
        (Team(observations=(floats([1], [2**20, 2**20, 3]),)), "has the shape"),
        (Team(observations=(pngs(PIXELS[:3], (3, 4, 5), FIRST),)), r"\[6, 6\], not \[4, 5\]"),
        (Team(observations=(pngs(PIXELS[:3], (6, 6, 6), FIRST),)), "do not give 6 channels"),
        (Team(observations=(floats([np.nan], [1, 1, 1]),)), "not finite"),
        (Team(branches=(2**30,)), "branches"),
        (Team(branches=(2, 2), forbidden=(0, 1, 1, 1)), "every action of branch 1"),
    ],
)
def test_an_impossible_report_is_a_fault_of_the_player(team, words):
    with pytest.raises(PlayerError, match=words):
        first_report(team)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_messages_are_read_or_refused():
    sensors = (
        pngs(PIXELS[:, :2, :3], (2, 2, 3), FIRST, (0, 0, 0, 1, 1, 1)),
        floats(np.ones((2, 2, 2))),
        floats([1, 2]),
    )
    sound = calls(Team(observations=sensors, branches=(2, 3), forbidden=(1, 0, 0, 0, 1), lengths=(0, 3)))
    draw, outcomes = random.Random(0), Counter()
    for _ in rounds(3000):
        which = draw.choice([0, 2, 2, 2, 2, 2])
        data = bytearray(sound[which])
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(data))
            data[at : at + draw.choice([0, 1, 1, 1, 1, 1, 4])] = [draw.choice([0, 1, 127, 255, draw.randrange(256)])]
        try:
            player = Player(
                Replay([*sound[:which], bytes(data), *sound[which + 1 :], sound[2]]), PlayerSettings(editor=True)
            )
            for name, report in player.reset().items():
                agents, sensed = len(report.deciding.agent_ids), player.behaviors[name].sensors
                assert [each.shape for each in report.observations] == [(agents, *each.shape) for each in sensed]
            player.step({})
            outcomes["read"] += 1
        except PlayerError as error:
            outcomes[error.code] += 1
    assert outcomes["read"] > 100 and outcomes["player-protocol"] > 100


@pytest.mark.parametrize(
    ("tags", "frames", "filled"), [(4, 2, 1), (7, 3, 1), (7, 3, 2), (4, 2, 2), (1, 3, 2), (2, 2, 1)]
)
def test_a_stacked_grid_is_read_as_the_game_gives_it_from_its_first_frame(tags, frames, filled):
    """As StackingSensor and GridSensorBase of 3.0.0 write it: one black PNG for each frame that is not yet filled."""
    cells = np.random.default_rng(0).integers(0, 2, (filled, tags, 4, 5), np.uint8) * 255
    padded = np.pad(cells, ((0, 0), (0, -tags % 3), (0, 0), (0, 0))).reshape(-1, 4, 5)
    planes = np.concatenate([np.zeros((3 * (frames - filled), 4, 5), np.uint8), padded])
    one_frame = [0, 0, 0] if tags == 1 else [*range(tags), *[-1] * (-tags % 3)]
    mapping = [channel + frame * tags if channel >= 0 else -1 for frame in range(frames) for channel in one_frame]
    sent = pngs(planes, (tags * frames, 4, 5), FIRST, mapping) | {"name": f"StackingSensor_size{frames}_Grid-OneHot"}
    expected = np.concatenate([np.zeros((tags * (frames - filled), 4, 5)), cells.reshape(-1, 4, 5) / 255])
    np.testing.assert_array_equal(first_report(Team(observations=(sent,)))[0].observations[0][0], expected)
