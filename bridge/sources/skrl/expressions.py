"""Small Python expressions from a settings file, such as `2 * tanh(x)`. They are interpreted here, and never run."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor

from bridge.errors import UnsupportedError

_MAX_LENGTH = 1000
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_OTHER_SYNTAX = (
    ast.BinOp | ast.UnaryOp | ast.USub | ast.Constant | ast.Name | ast.Load
    | ast.Call | ast.keyword | ast.Subscript | ast.Slice | ast.List | ast.Tuple
)  # fmt: skip


class Expression:
    """Arithmetic, keys, slices and calls of `functions`, on the variables in `names`. Anything else is refused.

    `label` says where the text stands. `variables` are the names that it reads.
    """

    def __init__(
        self, text: str, names: Collection[str], functions: Mapping[str, Callable[..., Any]], label: str
    ) -> None:
        self.text, self.functions, self.label = text, functions, label
        if len(text) > _MAX_LENGTH:
            raise self._refusal(f"is longer than {_MAX_LENGTH:,} characters")
        try:
            self.tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise self._refusal("is no expression") from error
        called = [node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        self.variables: set[str] = set()
        for node in ast.walk(self.tree):
            if node in called:
                known = isinstance(node, ast.Name) and node.id in functions
            elif isinstance(node, ast.Name):
                known = node.id in names
                self.variables.add(node.id)
            else:
                known = isinstance(node, _OTHER_SYNTAX) or type(node) in _ARITHMETIC
            if not known:
                raise self._refusal(f"uses {ast.unparse(node) or type(node).__name__}, which we do not know")

    def keys_read(self, name: str) -> list[str]:
        """The keys of the Dict or Tuple `name` that the expression reads, with dots between levels."""
        keys = []
        for node in ast.walk(self.tree):
            path: list[str] = []
            while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                path.insert(0, str(node.slice.value))
                node = node.value
            if path and isinstance(node, ast.Name) and node.id == name:
                keys.append(".".join(path))
        # Walking `obs["a"]["b"]` meets `obs["a"]` too, which is not read as a whole.
        innermost = []
        for key in keys:
            if not any(other.startswith(f"{key}.") for other in keys):
                innermost.append(key)
        return innermost

    def __call__(self, variables: Mapping[str, Any]) -> Any:
        """The expression's value. A Dict or Tuple is given as nested dicts, whose keys are text."""
        return self._evaluate(self.tree, variables)

    def _evaluate(self, node: ast.expr | None, variables: Mapping[str, Any]) -> Any:
        def value_of(child: ast.expr | None) -> Any:
            return self._evaluate(child, variables)

        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return variables[node.id]
            case ast.List() | ast.Tuple():
                return tuple(value_of(item) for item in node.elts)
            case ast.Slice():
                return slice(value_of(node.lower), value_of(node.upper), value_of(node.step))
            case ast.UnaryOp():
                return -value_of(node.operand)
            case ast.BinOp():
                operands = value_of(node.left), value_of(node.right)
                if not all(isinstance(operand, Tensor | int | float) for operand in operands):
                    raise self._refusal("does arithmetic on something that is no number")
                return _ARITHMETIC[type(node.op)](*operands)
            case ast.Subscript():
                return self._part(value_of(node.value), value_of(node.slice))
            case ast.Call(func=ast.Name(id=name)):
                keywords = {str(keyword.arg): value_of(keyword.value) for keyword in node.keywords}
                return self.functions[name](*map(value_of, node.args), **keywords)
        return None  # An end of a slice that is left open.

    def _part(self, whole: Any, index: Any) -> Any:
        """`whole[index]`: a key of a Dict, or the same slice of every agent's values."""
        if isinstance(whole, dict):
            return whole[str(index)]
        if not isinstance(index, tuple) or index[0] not in (slice(None), Ellipsis):
            raise self._refusal("indexes the axis of the agents")
        return whole[tuple(list(part) if isinstance(part, tuple) else part for part in index)]

    def _refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.label} is `{self.text[:200]}`, which {reason}. Write the network as a torch module, and name that "
            "as source.factory.",
            code="custom-policy",
        )
