"""Split a foreign graph's action outputs into parts with one meaning each, taken from before any sampling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.lowering.gather import gather
from bridge.lowering.graph import POSITION_BITS, PortableTensor
from bridge.lowering.interpreter import explained
from bridge.lowering.outputs import output_cells
from bridge.lowering.values import View
from bridge.profile import AgentActions
from bridge.sources.bare.outputs import Output
from bridge.sources.onnx import sampling
from bridge.sources.onnx.exporters import Exporter
from bridge.sources.onnx.lowered import LoweredGraph
from bridge.sources.onnx.meanings import SCORES, meaning_from_width, unknown_meaning, width_of_part
from bridge.sources.onnx.program import TorchProgram


@dataclass(frozen=True, eq=False)
class OutputPart:
    """Values of the lowered graph that have one meaning, such as a mean or the logits of one branch.

    The original file, played greedily, shows these `cells` in its output `name`, from column `start`. With
    `shows_index`, that column holds only the index of the best score. `greedy_transform` replaces the output's
    transform for the greedy action.
    """

    output: Output
    cells: Array
    name: str
    start: int
    shows_index: bool = False
    greedy_transform: TorchProgram | None = None


@dataclass
class OutputSplitter:
    """Splits the outputs of one graph, and collects in `findings` what it had to assume."""

    lowered: LoweredGraph
    actions: AgentActions
    exporter: Exporter
    findings: list[Finding] = field(default_factory=list)

    def split(self, meanings: Sequence[tuple[str, str]], *, stated: bool) -> list[OutputPart]:
        """The parts of the outputs in `meanings`. Unless the profile `stated` them, the meanings are only hints."""
        parts = []
        columns_used: dict[str, int] = {}
        for name, meaning in meanings:
            start = columns_used.get(name, 0)
            with explained(f"The graph's {name!r}"):
                cells = self._cells(name, meaning)
                all_meanings = [other for output, other in meanings if output == name]
                if len(all_meanings) > 1:
                    width = width_of_part(name, all_meanings, meaning, len(cells), self.actions)
                    cells = cells[start : start + width]
                if not stated:
                    meaning = self._infer_meaning(name, meaning, cells)
                parts += self._parts(name, meaning, cells, start)
            columns_used[name] = start + len(cells)
        return parts

    def _cells(self, name: str, meaning: str) -> Array:
        value = self.lowered.outputs[name]
        if meaning in ("log_std", "std") and not isinstance(value, View):
            return self.lowered.graph.constant(np.atleast_2d(value)[0]).cells
        return output_cells(value)

    def _is_integer(self, name: str) -> bool:
        return self.lowered.outputs[name].dtype.kind in "iub"

    def _infer_meaning(self, name: str, hint: str, cells: Array) -> str:
        """The meaning of an output that the profile does not name, from its name, the graph and the agent's actions."""
        if hint not in ("", "actions"):
            return hint
        if self._is_integer(name):
            return "indices"
        actions_given = bool(self.actions.continuous or self.actions.branches)
        if name in self.lowered.rounded and not actions_given:
            raise MissingKeyError(
                f"The graph gives whole numbers as {name!r}, like the actions of a MultiBinary space.",
                {"actions.branches": f"{[2] * len(cells)}  # or `continuous: {len(cells)}`"},
            )
        tensors = [tensor for tensor, _ in self._joined_tensors(cells)]
        for tensor in tensors:
            if tensor in self.lowered.graph.argmax_scores or sampling.is_random(self.lowered, tensor):
                return "actions"
        if self._are_distributions(cells) and not self.actions.continuous:
            return "logits"
        meaning = meaning_from_width(self.actions, len(cells))
        if meaning == "mean_log_std" and self.exporter != "RLlib":
            raise unknown_meaning(name, len(cells), self.actions)
        if meaning == "logits":
            self._assume(
                f"{name!r} holds logits, so actions are sampled. For Q-values, set source.outputs to q_values."
            )
        if meaning or hint:
            return meaning or hint
        # RLlib's export of a DQN policy stops at a hidden layer, which ends in tanh too.
        if self.exporter != "RLlib" and not actions_given and all(tensor.op == "Tanh" for tensor in tensors):
            self._assume(f"{name!r}, which ends in tanh, holds continuous actions. If not, set source.outputs.")
            return "actions"
        raise unknown_meaning(name, len(cells), self.actions)

    def _assume(self, text: str) -> None:
        self.findings.append(Finding("outputs-assumed", "warning", f"It is assumed that the graph's {text}"))

    def _parts(self, name: str, meaning: str, cells: Array, start: int) -> list[OutputPart]:
        if meaning in SCORES and self._are_distributions(cells):
            return self._branch_parts(name, meaning, cells, start)
        if meaning == "mean_log_std" and len(cells) % 2 == 0:
            mean, log_std = np.split(cells, 2)
            return [
                OutputPart(Output("mean", len(mean)), mean, name, start),
                OutputPart(Output("log_std", len(log_std)), log_std, name, start),
            ]
        if meaning in ("actions", "indices"):
            return self._action_parts(name, cells, start, discrete=meaning == "indices" or self._is_integer(name))
        return [OutputPart(Output(meaning, len(cells)), cells, name, start)]

    def _branch_parts(self, name: str, meaning: str, cells: Array, start: int) -> list[OutputPart]:
        """One branch for each softmax, with the logits that went into it."""
        if meaning == "probs":
            meaning = "logits"
        parts = []
        for tensor, columns in self._joined_tensors(cells):
            logits = sampling.find_logits(self.lowered, cells[columns], probabilities=tensor.op not in ("Log", "Sub"))
            output = Output(meaning, tensor.size, branches=(tensor.size,))
            parts.append(OutputPart(output, logits, name, start + columns.start))
        return parts

    def _action_parts(self, name: str, cells: Array, start: int, *, discrete: bool) -> list[OutputPart]:
        """For finished actions, the scores that they were chosen from or the Gaussian that they were drawn from."""
        graph = self.lowered.graph
        cells = sampling.find_argmax_cells(graph, cells)
        parts: list[OutputPart] = []
        for tensor, columns in self._joined_tensors(cells):
            own_cells = cells[columns]
            column = start + columns.start
            if tensor in graph.argmax_scores:
                ranked = graph.argmax_scores[tensor]
                for offset in range(len(own_cells)):
                    parts.append(self._scores_part(name, column + offset, tensor, ranked, index=True))
            elif discrete:
                scores = sampling.scores_behind_one_hot(graph, own_cells)
                if scores is None:
                    return [OutputPart(Output("indices", len(cells)), cells, name, start)]
                parts.append(self._scores_part(name, column, tensor, scores, index=False))
            elif sampling.is_random(self.lowered, tensor):
                parts += self._gaussian_parts(name, column, gather(graph, own_cells))
            else:
                if parts and parts[-1].output.meaning == "actions":
                    previous = parts.pop()
                    own_cells = np.concatenate([previous.cells, own_cells])
                    column = previous.start
                parts.append(OutputPart(Output("actions", len(own_cells)), own_cells, name, column))
        return parts

    def _joined_tensors(self, cells: Array) -> list[tuple[PortableTensor, slice]]:
        """The tensors that were joined into `cells`, each with its columns."""
        numbers = cells >> POSITION_BITS
        changes = np.flatnonzero(np.diff(numbers)) + 1
        joined = []
        for start, end in pairwise([0, *changes.tolist(), len(cells)]):
            joined.append((self.lowered.graph.tensors[numbers[start]], slice(start, end)))
        return joined

    def _are_distributions(self, cells: Array) -> bool:
        """Whether `cells` are whole softmaxes side by side, or their logarithms."""
        for tensor, columns in self._joined_tensors(cells):
            if not sampling.is_distribution(tensor) or tensor.size != len(cells[columns]):
                return False
        return True

    def _scores_part(
        self, name: str, start: int, choice: PortableTensor, scores: PortableTensor, *, index: bool
    ) -> OutputPart:
        """The branch behind `choice`, which is the `index` of the best of `scores` or else its one-hot."""
        samples = sampling.is_random(self.lowered, choice)
        probabilities = not samples and scores.op not in ("Log", "Sub") and sampling.is_distribution(scores)
        cells = sampling.find_logits(self.lowered, scores.cells, probabilities=probabilities)
        output = Output("logits" if samples else "q_values", scores.size, branches=(scores.size,))
        return OutputPart(output, cells, name, start, shows_index=index)

    def _gaussian_parts(self, name: str, start: int, action: PortableTensor) -> list[OutputPart]:
        gaussian = sampling.find_gaussian(self.lowered, action)
        log_std = gaussian.log_std
        if not isinstance(log_std, PortableTensor):
            log_std = self.lowered.graph.constant(log_std)
        mean = Output("mean", action.size, transform=TorchProgram([gaussian.sample], action))
        return [
            OutputPart(mean, gaussian.mean.cells, name, start),
            OutputPart(Output("log_std", log_std.size), log_std.cells, name, 0),
        ]
