import contextlib
import unicodedata

import pytest
from gymnasium.spaces import Discrete, MultiDiscrete

from bridge.errors import InputError
from bridge.profile import load_profile, load_profiles, make_profile
from tests.mutations import mutations
from tests.paths import ROOT

EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))
SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: f"# caf\xe9\n{text}".encode("cp1252", "replace"),
    "document marks": lambda text: f"---\n{text}\n...\n".encode(),
    "a code fence": lambda text: f"```yaml\n{text}```\n".encode(),
    "no-break spaces": lambda text: text.replace(": ", ":\xa0").replace("  ", "\xa0 ").encode(),
    "backslashes": lambda text: text.replace("../tests/cases/", "..\\tests\\cases\\").encode(),
}


@pytest.fixture
def load(tmp_path):
    def load(text, loader=load_profile):
        (tmp_path / "p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return loader(tmp_path / "p.yaml")

    return load


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_every_example_reads_the_same_however_it_is_saved(load, example, variant):
    text = example.read_text(encoding="utf-8")
    assert load(SAVED_AS[variant](text), load_profiles) == load(text, load_profiles)


@pytest.mark.parametrize("name", ["no", "0", "007", "1e3", "true", "1.10", "2026-01-01"])
def test_a_policy_keeps_its_name(load, name):
    assert load(f"source: {{checkpoint: a, policy: {name}}}").source.policy == name


@pytest.mark.parametrize("name", ["SB3", "stable-baselines3", "Stable Baselines3", "sb3-contrib"])
def test_a_framework_has_several_spellings(load, name):
    assert load(f"source: {{checkpoint: a, framework: {name}}}").source.framework == "sb3"


def test_scalars_are_what_their_key_takes(load):
    profile = load("source: {checkpoint: 5, kwargs: {a: 1e-8, b: no, c: '3', d: [2]}}\ntarget: 3.0\ndeterministic: Yes")
    assert profile.source.kwargs == {"a": 1e-8, "b": False, "c": "3", "d": [2]}
    assert (profile.source.checkpoint.name, profile.target, profile.deterministic) == ("5", "3.0", True)


@pytest.mark.parametrize(
    "written", ["runs\\new é\\t", '"runs\\new é\\t"', '"runs\\\\new \\xe9\\\\t"', "'~/runs/new é/t'"]
)
def test_paths_are_found_as_typed_on_any_system(load, tmp_path, monkeypatch, written):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    folder = tmp_path / unicodedata.normalize("NFD", "runs/new é/t")
    folder.mkdir(parents=True)
    assert load(f"source:\n  checkpoint: {written}").source.checkpoint.samefile(folder)


def test_a_batch_merges_defaults_and_anchors(load):
    first, second, third = load(
        """
shared: &shared {framework: rllib, policy: Goalie}
defaults: {source: {<<: *shared, policy: Striker}, target: 3.0.0}
models:
  - a
  - {checkpoint: b, policy: all}
  - {source: {checkpoint: c}, target: 4.0.0}
""",
        load_profiles,
    )
    assert [one.source.policy for one in (first, second, third)] == ["Striker", "all", "Striker"]
    assert [one.target for one in (first, second, third)] == ["3.0.0", "3.0.0", "4.0.0"]
    assert third.source.framework == "rllib"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source:\n  chekpoint: a", r"line 2: unknown key source\.chekpoint\. Did you mean checkpoint\?"),
        ("source: {checkpoint: a}\npolicy: b", r"line 2: unknown key policy\. It belongs under `source`"),
        ("source:\n  checkpoint: a\n  output: b", r"line 3: unknown key source\.output\. It belongs at the top level"),
        ("source: {checkpoint: a}\n\nsource: {checkpoint: b}", "line 3: duplicate key source, first given on line 1"),
        ("source:\n\tcheckpoint: a", "line 2: there is a tab"),
        ("source: {checkpoint: a}\nobservations:\n- shape: [0]", r"line 3: observations\[0\]\.shape\[0\] should be"),
        ("source:\n  checkpoint: *.zip", "line 2: .* in quotes"),
        ("source:\n  policy: a", r"source\.checkpoint is missing"),
        ("source: !!python/object/apply:os.getcwd []", "line 1: the tag"),
        ("models:\n- a\n- {checkpoint: b, ouput: c}", r"line 3: unknown key ouput\. Did you mean output\?"),
        ("models: [a]\ntarget: 3", "line 2: .* Move it under `defaults`"),
        ("just words", "is not a profile"),
        ("a: " + "[" * 5000, "nested more than"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)), "aliases"),
        ("a: &a [*a]", "nested more than"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_gets_its_line_and_the_fix(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text, load_profiles)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_damage_gives_a_profile_or_our_error(load, example):
    lines = [line.partition(" #")[0] for line in example.read_text(encoding="utf-8").splitlines()]
    text, refused = "\n".join(line for line in lines if not line.lstrip().startswith("#")), 0
    for data in mutations(text.encode(), 60):
        refused += 1
        with contextlib.suppress(InputError):
            load(data, load_profiles)
            refused -= 1
    assert refused


def test_sizes_may_come_straight_from_a_space():
    for branches, wanted in ((MultiDiscrete([3, 2]).nvec, (3, 2)), ([Discrete(4).n], (4,)), (Discrete(4).n, (4,))):
        profile = make_profile({"source": {"checkpoint": "a"}, "actions": {"branches": branches}})
        assert profile.actions.branches == wanted
