import io
from xml.etree import ElementTree

from rich.console import Console

from bridge.behavior import Behavior
from bridge.convert import ConversionResult
from bridge.findings import Finding
from bridge.report.batch import show_batch
from bridge.report.batch_files import write_batch_report, write_junit

NASTY = "<script>alert(1)</script>\x1b[2J[bold]&\x00"


def scored(run, step, reward):
    name = f"{run}-{step}"
    return ConversionResult(
        input=name, output=f"{name}.onnx", behavior=Behavior(()), run=run, step=step, mean_reward=reward
    )


RESULTS = [
    scored("a", 1, -3.0),
    scored("a", 2, 9.0),
    ConversionResult(input=NASTY, policy=NASTY, findings=(Finding("damaged-file", "error", NASTY),)),
    scored(NASTY, 1, 4.0),
]


def test_the_table_ranks_by_reward_and_marks_the_best_of_each_run():
    show_batch(Console(file=(file := io.StringIO()), width=999, markup=False), RESULTS)
    rows = file.getvalue().splitlines()[1:5]
    assert [row.split()[1][:3] for row in rows] == ["a-2", "<sc", "a-1", "<sc"]
    assert ["best of its run" in row for row in rows] == [True, True, False, False]
    assert "\x1b" not in file.getvalue()
    assert "[bold]" in file.getvalue()


def test_junit_has_a_case_for_each_model_and_stays_xml(tmp_path):
    write_junit(tmp_path / "j.xml", RESULTS)
    (suite,) = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")
    assert [case.find("failure") is not None for case in suite] == [False, False, True, False]
    assert suite[2].find("failure").get("message").startswith("<script>")


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    write_batch_report(tmp_path / "r.html", RESULTS)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:') == 2
