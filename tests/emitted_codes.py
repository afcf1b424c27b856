"""Read from source text which codes it can emit, as (code, severity). The severity is "" where it is not written there.

In Python, a code is any text that reaches a parameter, field or class attribute called `code`.
"""

import ast
import re
from collections.abc import Iterator

Codes = set[tuple[str, str]]
Parameters = dict[str, ast.expr | None]

_CSHARP_FINDING = re.compile(r'report\.Add\([^,()]+,\s*(?:"([^"]+)"|(\w+)),\s*([^,]+),')


def csharp_codes(files: dict[str, str]) -> Codes:
    found = set()
    for text in files.values():
        constants = dict(re.findall(r'const string (\w+) = "([^"]+)"', text))
        for code, name, severity in _CSHARP_FINDING.findall(text):
            found |= {(code or constants[name], word) for word in re.findall(r'"(\w+)"', severity) or [""]}
    return found


def python_codes(files: dict[str, str]) -> Codes:
    trees = {name: ast.parse(text) for name, text in files.items()}
    own = {name: _signatures(tree) for name, tree in trees.items()}
    # Calls are matched by name, so a name that also serves without a code counts only in the file that defines it.
    everything = [pair for signatures in own.values() for pair in signatures.items()]
    ambiguous = {callee for callee, taken in everything if "code" not in taken}
    shared = {callee: taken for callee, taken in everything if callee not in ambiguous}
    found = set()
    for name, tree in trees.items():
        for code, severity in _sites(tree, shared | own[name]):
            severities = [x.value for x in _values(severity, tree) if isinstance(x, ast.Constant)] if severity else []
            for value in _values(code, tree):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    found |= {(value.value, str(word)) for word in severities or [""]}
                elif isinstance(value, ast.JoinedStr | ast.BinOp):
                    raise ValueError(f"{name}, line {value.lineno}: write the code out, so that it can be found.")
    return found


def _signatures(tree: ast.Module) -> dict[str, Parameters]:
    """The positional parameters of each function and class, with their defaults."""
    signatures: dict[str, Parameters] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            signatures[node.name] = _parameters(node)
        elif isinstance(node, ast.ClassDef):
            init = [x for x in node.body if isinstance(x, ast.FunctionDef) and x.name == "__init__"]
            fields = {ast.unparse(x.target): x.value for x in node.body if isinstance(x, ast.AnnAssign)}
            signatures[node.name] = _parameters(init[0]) if init else fields
    return signatures


def _parameters(function: ast.FunctionDef) -> Parameters:
    names, defaults = [one.arg for one in function.args.args if one.arg != "self"], function.args.defaults
    return dict(zip(names, [None] * (len(names) - len(defaults)) + [*defaults], strict=True))


def _sites(tree: ast.Module, signatures: dict[str, Parameters]) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    error = ast.Constant("error")
    takers = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and "code" in _parameters(node)]
    passed_on = {node for taker in takers for node in ast.walk(taker) if getattr(node, "id", "") == "code"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            callee = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
            taken = signatures.get(callee, {})
            given = dict(zip(taken, node.args, strict=False)) | {str(x.arg): x.value for x in node.keywords}
            if "code" in given and given["code"] not in passed_on:
                yield given["code"], error if callee.endswith("Error") else (taken | given).get("severity")
        elif isinstance(node, ast.FunctionDef) and (default := _parameters(node).get("code")):
            yield default, None
        elif isinstance(node, ast.ClassDef):
            assigned = [x for x in node.body if isinstance(x, ast.Assign)]
            yield from ((x.value, error) for x in assigned if ast.unparse(x.targets[0]) == "code")


def _values(node: ast.expr, tree: ast.Module, seen: frozenset[str] = frozenset()) -> list[ast.expr]:
    """All that `node` may stand for, through the assignments and loops of its file."""
    if isinstance(node, ast.IfExp):
        return _values(node.body, tree, seen) + _values(node.orelse, tree, seen)
    if isinstance(node, ast.Subscript):
        return _elements(node.value, tree, seen)
    if not isinstance(node, ast.Name):
        return [node]
    found: list[ast.expr] = []
    for binding in ast.walk(tree) if node.id not in seen else ():
        inner = seen | {node.id}
        if isinstance(binding, ast.Assign) and _binds(binding.targets[0], node.id):
            found += _unpack(binding.targets[0], _values(binding.value, tree, inner), node.id)
        elif isinstance(binding, ast.For | ast.comprehension) and _binds(binding.target, node.id):
            found += _unpack(binding.target, _elements(binding.iter, tree, inner), node.id)
    return found


def _elements(node: ast.expr, tree: ast.Module, seen: frozenset[str]) -> list[ast.expr]:
    pairs = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "items"
    found: list[ast.expr] = []
    for value in _values(node.func.value if pairs else node, tree, seen):  # type: ignore[attr-defined]
        if isinstance(value, ast.Dict):
            entries = zip(value.keys, value.values, strict=True)
            found += [ast.Tuple([key, item], ast.Load()) if pairs else key for key, item in entries if key]
        elif isinstance(value, ast.Tuple | ast.List | ast.Set):
            found += value.elts
        elif isinstance(value, ast.ListComp):
            found += _values(value.elt, tree, seen)
    return found


def _binds(target: ast.expr, name: str) -> bool:
    return getattr(target, "id", None) == name or any(_binds(part, name) for part in getattr(target, "elts", ()))


def _unpack(target: ast.expr, values: list[ast.expr], name: str) -> list[ast.expr]:
    if not isinstance(target, ast.Tuple):
        return values
    index = next(index for index, part in enumerate(target.elts) if _binds(part, name))
    return _unpack(target.elts[index], [x.elts[index] for x in values if isinstance(x, ast.Tuple)], name)
