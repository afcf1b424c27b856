"""Many models' results, arranged for the terminal and the HTML page: rows, rankings, findings and the verdict."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bridge.batch.passed_over import PASSED_OVER
from bridge.convert.result import ConversionResult
from bridge.findings import Finding
from bridge.messages import listing
from bridge.ranking import ScoredResult
from bridge.report.scores import counted, figure, score_text, spread_text
from bridge.report.text import SEVERITIES

BELOW_MINIMUM = "below minimum"
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,15})(\D*)")


@dataclass(frozen=True)
class ModelRow:
    """One model in a report. `title` names its input, and `model` its ONNX file, if it has one."""

    result: ScoredResult
    status: str
    title: str
    model: str | None
    run: str
    step: int | None

    @staticmethod
    def of(result: ScoredResult) -> "ModelRow":
        """The row for a conversion or a validation."""
        status = _status(result)
        if isinstance(result, ConversionResult):
            title = f"{result.input} [{result.policy}]" if result.policy else result.input
            run = " / ".join(filter(None, (result.run, result.policy)))
            return ModelRow(result, status, title=title, model=result.output, run=run, step=result.step)
        # Of a model that was only played, all that is known is its name: out/walker-5000.onnx.
        path = Path(result.input)
        run = str(path.with_suffix(""))
        step = None
        if numbered := _LAST_NUMBER.fullmatch(path.stem):
            before, number, after = numbered.groups()
            run = str(path.parent / f"{before}*{after}")
            step = int(number)
        return ModelRow(result, status, title=result.input, model=result.input, run=run, step=step)

    @property
    def name(self) -> str:
        return self.model or self.title

    @property
    def reward(self) -> float:
        return self.result.mean_reward or 0

    @property
    def reward_text(self) -> str:
        return figure(self.reward, self.result.reward_std or 0)

    @property
    def spread_text(self) -> str:
        return spread_text(self.reward, self.result.reward_std)


@dataclass(frozen=True)
class Ranking:
    """The models that played one behavior in one game, from the winner down."""

    rows: list[ModelRow]

    @property
    def heading(self) -> str:
        best = self.rows[0].result
        text = f"Ranking of {best.played}" if best.played else "Ranking"
        if best.episodes and all(row.result.episodes == best.episodes for row in self.rows):
            text += f", over {counted(best.episodes, 'episode')} each"
        return text

    @property
    def runs(self) -> dict[str, list[ModelRow]]:
        """The rows of each run, from its best down."""
        runs = defaultdict(list)
        for row in self.rows:
            runs[row.run].append(row)
        return dict(runs)

    def mark(self, row: ModelRow) -> str:
        """The word that goes beside a row's rank."""
        if len(self.rows) == 1 or not row.result.leader or self.rows[0].result.below_minimum:
            return ""
        return "winner" if row.result.winner else "tied"

    def is_best_of_run(self, row: ModelRow) -> bool:
        """Whether it is the first of a run of several models, in a ranking of several runs."""
        runs = self.runs
        return len(runs) > 1 and len(runs[row.run]) > 1 and runs[row.run][0] is row

    @property
    def verdict(self) -> str:
        """Which model won, and how far that can be trusted."""
        best, *others = self.rows
        source = f" (from {best.title})" if best.name != best.title else ""
        score = f"a mean reward of {score_text(best.reward, best.result.reward_std)}"
        if not others:
            return f"{best.name}{source} has {score}."
        if best.result.below_minimum:
            return f"No winner: the best, {best.name}{source}, is below the minimum, with {score}."
        winner = f"Winner: {best.name}{source}, with {score}."
        tied = [row for row in others if row.result.leader]
        if not tied:
            return f"{winner} Its lead is more than luck would give."
        rivals = tied[0].name if len(tied) == 1 else f"the {len(tied)} marked as tied"
        advice = "Play more episodes to settle it."
        if not best.spread_text and (best.result.episodes or 0) > 1 and tied[0].result.rank == 1:
            advice = "Play more episodes, or a harder game, to settle it."
        return f"{winner} But it cannot be told apart from {rivals}. {advice}"


@dataclass(frozen=True)
class _FindingOfModel:
    row: ModelRow
    finding: Finding


class Standings:
    """The results of many models, arranged for a report.

    `rows` holds all models in their own order. Each is in one of the `rankings`, or else `unranked`.
    """

    def __init__(self, results: Sequence[ScoredResult]) -> None:
        self.rows = [ModelRow.of(result) for result in results]
        self.unranked = [row for row in self.rows if row.result.rank is None]
        rows_by_game = defaultdict(list)
        for row in self.rows:
            if row.result.rank is not None:
                rows_by_game[row.result.played].append(row)
        self.rankings = []
        for rows in rows_by_game.values():
            rows.sort(key=lambda row: (row.result.rank, not row.result.winner))
            self.rankings.append(Ranking(rows))

    @property
    def summary(self) -> str:
        """A sentence that counts the models of each status."""
        counts = Counter(row.status for row in self.rows)
        words = {
            "converted": "converted",
            "passed": "passed",
            "planned": "planned",
            "skipped": "skipped as unchanged (--force converts them again)",
            BELOW_MINIMUM: "below the minimum",
            "failed": "failed",
        }
        if any(isinstance(row.result, ConversionResult) for row in self.rows):
            words[BELOW_MINIMUM] = "written, but below the minimum"
        text = "; ".join(f"{counts[status]} {words[status]}" for status in words if counts[status])
        if any(row.result.simulated for row in self.rows):
            text += ". Rewards are from the simulated player"
        return f"{text}."

    def folded_findings(self) -> list[tuple[str, Finding]]:
        """One of each group of like findings, with words for the models that have it. Errors come last."""
        groups: defaultdict[tuple[object, ...], list[_FindingOfModel]] = defaultdict(list)
        for row in self.rows:
            for finding in row.result.findings:
                key = (finding.severity, finding.code, finding.runtimes, _shared_part(row, finding))
                groups[key].append(_FindingOfModel(row, finding))
        folded = [(self._affected_models(group), group[0].finding) for group in groups.values()]
        return sorted(folded, key=lambda pair: SEVERITIES.index(pair[1].severity))

    def _affected_models(self, group: Sequence[_FindingOfModel]) -> str:
        """Words for the models of a group; none where its message names the only one, or concerns the whole batch."""
        shown = group[0].finding
        if shown.code == PASSED_OVER:
            return ""
        names_by_row = {id(one.row): one.row.name for one in group}
        names = list(names_by_row.values())
        message_names_model = names[0] in shown.message
        if len(names) == 1:
            return "" if message_names_model else names[0]

        is_all = len(names) == len(self.rows)
        count = f"All {len(names)} models" if is_all else f"{len(names)} models"
        if all(one.finding.message == shown.message for one in group):
            return count if is_all else listing(names, limit=2)
        if message_names_model:
            return f"{count}, for example"
        return f"{count}, such as {names[0]}"


def common_folder(paths: Sequence[str]) -> str:
    """The folder that all of `paths` start with, with its last slash; or nothing."""
    start = os.path.commonprefix(list(paths))  # noqa: RUF071 (a title may go on after its path)
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]


def _status(result: ScoredResult) -> str:
    if result.below_minimum:
        return BELOW_MINIMUM
    if not result.ok:
        return "failed"
    if not isinstance(result, ConversionResult):
        return "passed"
    if result.skipped:
        return "skipped"
    return "converted" if result.behavior else "planned"


def _shared_part(row: ModelRow, finding: Finding) -> object:
    """A message without what is particular to its model. An error keeps its figures, since its fix needs them."""
    if finding.code == PASSED_OVER:
        return finding.message
    text = finding.message
    for name in (row.model, row.result.input, getattr(row.result, "checkpoint", None)):
        if name:
            text = text.replace(name, "")
    if finding.severity != "error" or finding.code == "low-reward":
        text = _NUMBER.sub("", text)
    # Two findings of one model say two things, however alike they are.
    same_code = [other for other in row.result.findings if other.code == finding.code]
    return text, same_code.index(finding)
