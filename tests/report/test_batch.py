import dataclasses
import io
from xml.etree import ElementTree

from rich.console import Console

from bridge.behavior import Behavior
from bridge.convert import ConversionResult
from bridge.findings import Finding
from bridge.ranking import rank_results
from bridge.report.batch import show_batch
from bridge.report.batch_page import write_batch_page
from bridge.report.junit import write_junit

NASTY = "<script>alert(1)</script>\x1b[2J[bold]&\x00"


def scored(run, step, reward):
    name = f"{run}-{step}"
    return ConversionResult(
        input=name, output=f"{name}.onnx", behavior=Behavior(()), run=run, step=step, mean_reward=reward, episodes=9
    )


RESULTS = rank_results(
    [
        scored("a", 1, -3.0),
        scored("a", 2, 9.0),
        ConversionResult(input=NASTY, policy=NASTY, findings=(Finding("damaged-file", "error", NASTY),)),
        scored(NASTY, 1, 4.0),
    ]
)


def shown(results):
    file = io.StringIO()
    console = Console(file=file, width=80, markup=False, soft_wrap=True, force_terminal=True, color_system=None)
    show_batch(console, results)
    return file.getvalue()


def test_the_table_ranks_by_reward_and_names_the_winner_last():
    text = shown(RESULTS)
    assert [row.split()[-1][:3] for row in text.splitlines()[2:5]] == ["a-2", "<sc", "a-1"]
    assert "Best of each run: a-2.onnx" in text and "\x1b" not in text and "[bold]" in text
    assert " ".join(text.split()).endswith("a-2), with a mean reward of 9. Its lead is more than luck would give.")


def test_a_nights_sweep_fits_80_columns_with_like_findings_folded():
    results = []
    for step in range(30):
        result = scored("experiments/2026-01-01/ppo_walker/rl_model", step, step)
        findings = [Finding("action-range", "note", f"{result.output} ran to {step / 7}.")]
        if step < 10:
            findings.append(Finding("low-reward", "error", f"{result.output} scored {step}."))
        results.append(dataclasses.replace(result, findings=tuple(findings), reward_std=3))
    text = shown(rank_results(results))
    assert max(map(len, text.splitlines())) <= 80 and len(text.splitlines()) < 50
    assert (text.count("action-range"), text.count("low-reward"), text.count("failed")) == (1, 1, 0)
    assert "20 converted; 10 written, but below the minimum." in text
    assert f"apart from the {text.count(' tied  ')} marked as tied" in " ".join(text.split())


def test_errors_that_differ_are_each_shown():
    results = [
        ConversionResult(input=f"m{n}", findings=(Finding("x", "error", f"Set size: {n + 7}."),)) for n in (1, 2)
    ]
    assert "size: 8" in shown(results) and "size: 9" in shown(results)


def test_junit_has_a_case_for_each_model_and_stays_xml(tmp_path):
    write_junit(tmp_path / "j.xml", RESULTS)
    (suite,) = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")
    assert [case.find("failure") is not None for case in suite] == [False, False, True, False]
    assert suite[2].find("failure").get("message").startswith("<script>")


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    write_batch_page(tmp_path / "r.html", RESULTS, "Conversion")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:') == 2
