import base64
import dataclasses
import io
from html.parser import HTMLParser

from PIL import Image
from rich.console import Console

from bridge.findings import Finding
from bridge.report.scores import figure, range_text, score_text
from bridge.report.validation import show_validation, verdict
from bridge.report.validation_page import write_validation_report
from bridge.validate.result import BehaviorScore, ContinuousAction, EngineDifference, ValidationResult

NAME = '"><script>alert(1)</script>[bold]$\\frac{{ 7*7 }}$ 球'
EMPTY = ValidationResult(
    input=f"{NAME}\x1b[2J\udcff",
    build=NAME,
    simulated=False,
    seed=3,
    time_scale=20,
    deterministic=False,
    environment_parameters={NAME: 1},
    findings=(Finding("engine-mismatch", "error", NAME),),
)
FULL = dataclasses.replace(
    EMPTY,
    package_version=NAME,
    episodes=2,
    mean_reward=2,
    steps=9,
    engine=NAME,
    tolerance=1e-4,
    engine_differences=(EngineDifference(NAME, NAME, 0.125, 9, 4),),
    behaviors=(
        BehaviorScore(
            name=NAME,
            model=NAME,
            rewards=(1, 3),
            lengths=(4, 5),
            interrupted=0,
            mean_reward=2,
            reward_std=1,
            mean_group_reward=0.5,
            continuous_actions=(ContinuousAction(-0.5, 1.5, 0.1, (-1, 1), (-2, 2), (0, 3, 4, 2)),),
            branch_counts=((3, 6),),
        ),
    ),
)


class Page(HTMLParser):
    def __init__(self, result, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        write_validation_report(folder / "page.html", result)
        self.feed((folder / "page.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_self_contained_and_names_stay_text(tmp_path):
    page = Page(FULL, tmp_path)
    assert "script" not in page.tags and "\x1b" not in page.text and page.text.count(NAME) >= 10
    for words in ("Failed", "Rewards by episode", "0.125", "from -0.5 to 1.5", "67% chose 1", "engine-mismatch"):
        assert words in page.text
    pictures = [base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True) for link in page.links]
    assert [Image.open(io.BytesIO(picture)).format for picture in pictures] == ["PNG"] * 3


def test_a_run_that_never_began_claims_nothing(tmp_path):
    text = Page(EMPTY, tmp_path).text
    assert "no episode was finished" in text and "Not run" in text and "The model ran" not in text


def test_the_terminal_gets_the_figures_and_no_control_characters():
    console = Console(file=io.StringIO(), width=500)
    show_validation(console, FULL)
    text = console.file.getvalue()
    assert NAME in text and "\x1b" not in text
    for words in ("2 (standard deviation 1, from 1 to 3)", "4.5 decisions", "0.125, too far on 4 of 9", "own engine"):
        assert words in text


def test_rounding_noise_is_not_shown():
    assert (range_text(1.49e-08, 2.9), range_text(20, 20.0000003)) == ("from 0 to 2.9", "always 20")
    assert (score_text(20, 3e-7), score_text(12.5, 3.14)) == ("20", "12.5 (standard deviation 3.1)")
    assert [figure(value) for value in (-1e-8, 0.00025, 123456.7, 100)] == ["0", "0.00025", "123457", "100"]


def test_the_verdict_gives_each_models_mean_as_the_minimum_judges_it():
    teams = [("good.onnx", (9, 9)), ("bad.onnx", (-1,)), ("good.onnx", (6,))]
    behaviors = [dataclasses.replace(FULL.behaviors[0], model=model, rewards=rewards) for model, rewards in teams]
    low = Finding("low-reward", "error", "")
    result = dataclasses.replace(FULL, behaviors=behaviors, mean_reward=5.75, min_mean_reward=1, findings=(low,))
    assert verdict(result) == (
        "Failed (low-reward): mean reward 8 over 3 episodes for good.onnx, -1 over 1 episode for bad.onnx; "
        "the minimum is 1."
    )
