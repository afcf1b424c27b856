"""Cut a foreign graph's action outputs into pieces with one meaning each, taken from before any sampling."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from bridge import contract
from bridge.arrays import Array
from bridge.errors import MissingKeyError
from bridge.findings import Finding
from bridge.lowering.gather import gather
from bridge.lowering.graph import POSITION_BITS, PortableTensor
from bridge.lowering.interpreter import explained
from bridge.lowering.outputs import no_input, output_cells
from bridge.lowering.values import View
from bridge.profile import Actions
from bridge.runner import Signature
from bridge.sources.described import Output
from bridge.sources.onnx import sampling
from bridge.sources.onnx.meanings import Form, ask_meaning, meaning_from_sizes, width_in_split
from bridge.sources.onnx.program import Program, computable
from bridge.sources.onnx.reading import Reading


@dataclass(frozen=True, eq=False)
class Piece:
    """What `cells` mean. The original file, played greedily, shows the same in its output `name`, from column `start`.

    Where it is `chosen`, that column holds only the index of the best score. `greedy` replaces the output's transform
    for the greedy action.
    """

    output: Output
    cells: Array
    name: str
    start: int
    chosen: bool = False
    greedy: Program | None = None


@dataclass
class Cutter:
    reading: Reading
    actions: Actions
    form: Form
    findings: list[Finding] = field(default_factory=list)

    def cut(self, meanings: Sequence[tuple[str, str]], stated: bool) -> list[Piece]:
        """An output that is listed several times is split. Unless they are `stated`, the meanings are only hints."""
        pieces, starts = [], dict.fromkeys(dict(meanings), 0)
        for name, word in meanings:
            with explained(f"The output {name!r}"):
                value, start = self.reading.outputs[name], starts[name]
                if word in ("log_std", "std") and not isinstance(value, View):
                    cells = self.reading.graph.constant(np.atleast_2d(value)[0]).cells
                else:
                    cells = output_cells(value)
                if len(words := [word for other, word in meanings if other == name]) > 1:
                    cells = cells[start:][: width_in_split(name, words, word, len(cells), self.actions)]
                pieces += self._pieces(name, word if stated else self._settle(name, word, cells), cells, start)
            starts[name] += len(cells)
        return pieces

    def cut_contract(self, signature: Signature) -> list[Piece]:
        """A file with ML-Agents' names. Each kind of action comes from the first output that really holds it."""
        outputs, behavior = self.reading.outputs, signature.behavior
        computed = {plain: name for plain, name in signature.outputs.items() if isinstance(outputs.get(name), View)}
        continuous = [computed[n] for n in (contract.CONTINUOUS, contract.DETERMINISTIC_CONTINUOUS) if n in computed]
        discrete = [computed[n] for n in (contract.DISCRETE, contract.DETERMINISTIC_DISCRETE) if n in computed]
        branches = behavior.branches or self.actions.branches or ()
        scores = sum(branches) * self.reading.graph.agents
        if contract.LEGACY_ACTION in computed and signature.single_output:
            (continuous if behavior.continuous else discrete).append(computed[contract.LEGACY_ACTION])
        elif contract.LEGACY_ACTION in computed and branches and not continuous:
            # Some of Unity's own format 2 files have only their last branch in `discrete_actions`.
            discrete = sorted([*discrete, computed[contract.LEGACY_ACTION]], key=lambda n: outputs[n].size != scores)
        if not continuous and not discrete:
            raise no_input()
        for sampled, greedy in contract.SIZED_OUTPUTS.values():
            if sampled in signature.outputs and sampled not in computed and greedy in computed:
                message = (
                    f"{sampled} is a constant in the original, so both outputs now give the greedy action. To sample, "
                    "convert the checkpoint or its untouched export."
                )
                self.findings.append(Finding("greedy-only", "warning", message))
        pieces = self._contract_continuous(continuous, behavior.continuous) if continuous else []
        return pieces + (self._contract_discrete(discrete[0], branches, signature.legacy) if discrete else [])

    def _contract_continuous(self, names: Sequence[str], declared: int) -> list[Piece]:
        size, width = (
            self.actions.continuous or declared,
            self.reading.outputs[names[0]].size // self.reading.graph.agents,
        )
        if size and size != width:
            raise ask_meaning(names[0], width, Actions.model_construct(continuous=size))
        pieces = self.cut([(names[0], "actions")], stated=True)
        if len(names) == 2 and [piece.output.meaning for piece in pieces] == ["mean", "log_std"]:
            pieces[0] = self._with_greedy(pieces[0], names[1])
        return pieces

    def _contract_discrete(self, name: str, branches: tuple[int, ...], legacy: bool) -> list[Piece]:
        value = self.reading.outputs[name]
        width = value.size // self.reading.graph.agents
        scored = value.dtype.kind == "f" and width == sum(branches) and (legacy or width > len(branches))
        pieces = self.cut([(name, "logits" if scored else "indices")], stated=True)
        if self.actions.branches or all(piece.output.branches for piece in pieces):
            return pieces
        if (legacy and width > 3) or len(pieces) > 1 or not (scored or width == len(branches)):
            reason = f"{name} holds {width} numbers, and the file does not record the size of each branch."
            raise MissingKeyError(reason, {"actions.branches": str([width] if scored else [3] * width)})
        return [replace(pieces[0], output=replace(pieces[0].output, branches=branches))]

    def _settle(self, name: str, hint: str, cells: Array) -> str:
        """The meaning of an output that the profile does not name, from its name, the graph and the agent's actions."""
        tensors = [tensor for tensor, _ in self._runs(cells)]
        if hint not in ("", "actions"):
            return hint
        if self.reading.outputs[name].dtype.kind in "iub":
            return "indices"
        if name in self.reading.rounded and not (self.actions.continuous or self.actions.branches):
            raise MissingKeyError(
                f"The output {name} holds whole numbers, as the switches of a MultiBinary space do.",
                {"actions.branches": f"{[2] * len(cells)}  # or `continuous: {len(cells)}`"},
            )
        if any(
            tensor in self.reading.graph.argmax_scores or sampling.is_random(self.reading, tensor) for tensor in tensors
        ):
            return "actions"
        if self._are_distributions(cells) and not self.actions.continuous:
            return "logits"
        sized = meaning_from_sizes(self.actions, len(cells))
        if sized == "mean_log_std" and self.form != "RLlib":
            raise ask_meaning(name, len(cells), self.actions)
        if sized == "logits":
            self._assume(f"{name} holds logits, so actions are sampled. For Q-values, set source.outputs to q_values.")
        if sized or hint:
            return sized or hint
        # RLlib's export of a DQN policy stops at a hidden layer, which ends in tanh too.
        silent = self.form != "RLlib" and not (self.actions.continuous or self.actions.branches)
        if silent and all(tensor.op == "Tanh" for tensor in tensors):
            self._assume(f"{name}, which ends in tanh, holds continuous actions. If not, set source.outputs.")
            return "actions"
        raise ask_meaning(name, len(cells), self.actions)

    def _assume(self, text: str) -> None:
        self.findings.append(Finding("outputs-assumed", "warning", f"It is assumed that the output {text}"))

    def _pieces(self, name: str, word: str, cells: Array, start: int) -> list[Piece]:
        if word in ("logits", "probs", "q_values") and self._are_distributions(cells):
            word, pieces = word.replace("probs", "logits"), []
            for tensor, at in self._runs(cells):
                scores = sampling.logits(self.reading, cells[at], probabilities=tensor.op not in ("Log", "Sub"))
                pieces.append(Piece(Output(word, tensor.size, branches=(tensor.size,)), scores, name, start + at.start))
            return pieces
        if word == "mean_log_std" and len(cells) % 2 == 0:
            halves = zip(("mean", "log_std"), np.split(cells, 2), strict=True)
            return [Piece(Output(half, len(own)), own, name, start) for half, own in halves]
        if word not in ("actions", "indices"):
            return [Piece(Output(word, len(cells)), cells, name, start)]
        whole = word == "indices" or self.reading.outputs[name].dtype.kind in "iub"
        pieces, cells = [], sampling.plain_indices(self.reading.graph, cells)
        for tensor, at in self._runs(cells):
            own, first = cells[at], start + at.start
            if winner_of := self.reading.graph.argmax_scores.get(tensor):
                pieces += [self._choice(name, first + i, tensor, winner_of, chosen=True) for i in range(len(own))]
            elif whole and (marked := sampling.behind_one_hot(self.reading.graph, own)):
                pieces.append(self._choice(name, first, tensor, marked, chosen=False))
            elif whole:
                return [Piece(Output("indices", len(cells)), cells, name, start)]
            elif sampling.is_random(self.reading, tensor):
                pieces += self._gaussian(name, first, gather(self.reading.graph, own))
            else:
                if pieces and pieces[-1].output.meaning == "actions":
                    own, first = np.concatenate([pieces[-1].cells, own]), pieces.pop().start
                pieces.append(Piece(Output("actions", len(own)), own, name, first))
        return pieces

    def _runs(self, cells: Array) -> list[tuple[PortableTensor, slice]]:
        """The tensors that were joined into `cells`."""
        numbers = cells >> POSITION_BITS
        edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(cells)]
        return [(self.reading.graph.tensors[numbers[start]], slice(start, end)) for start, end in pairwise(edges)]

    def _are_distributions(self, cells: Array) -> bool:
        """Whether `cells` are softmaxes side by side, or their logarithms. Each is then a branch."""
        return all(sampling.is_distribution(one) and one.size == len(cells[at]) for one, at in self._runs(cells))

    def _choice(self, name: str, start: int, choice: PortableTensor, scores: PortableTensor, chosen: bool) -> Piece:
        samples = sampling.is_random(self.reading, choice)
        shares = not samples and scores.op not in ("Log", "Sub") and sampling.is_distribution(scores)
        cells = sampling.logits(self.reading, scores.cells, probabilities=shares)
        output = Output("logits" if samples else "q_values", scores.size, branches=(scores.size,))
        return Piece(output, cells, name, start, chosen)

    def _gaussian(self, name: str, start: int, action: PortableTensor) -> list[Piece]:
        drawn = sampling.gaussian(self.reading, action)
        spread = (
            drawn.log_std if isinstance(drawn.log_std, PortableTensor) else self.reading.graph.constant(drawn.log_std)
        )
        mean = Output("mean", action.size, transform=Program([drawn.sample], action))
        return [
            Piece(mean, drawn.mean.cells, name, start),
            Piece(Output("log_std", spread.size), spread.cells, name, 0),
        ]

    def _with_greedy(self, piece: Piece, name: str) -> Piece:
        """Unity's trainer leaves its tanh out of the deterministic output, so that output keeps its own last steps."""
        mean = gather(self.reading.graph, piece.cells)
        greedy = gather(self.reading.graph, output_cells(self.reading.outputs[name]))
        if greedy.size != mean.size or sampling.is_random(self.reading, greedy):
            return piece
        return replace(piece, name=name, greedy=Program([mean], greedy) if computable(greedy, [mean]) else None)
