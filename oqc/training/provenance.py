"""Which code made a run."""

import ast
import hashlib
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from types import ModuleType
from weakref import WeakKeyDictionary

from torch import nn

import oqc.files

# Recorded by version, and too large to read.
_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "peft", "numpy")
# An edit during a sweep does not reach the modules that are loaded, so it must not reach their fingerprint.
_trees: WeakKeyDictionary[ModuleType, tuple[object, ast.Module]] = WeakKeyDictionary()


def code_fingerprint(model: nn.Module) -> str:
    """A hash of the source of the model's classes, and of what that imports from the same project.

    It is the source that this process first found on disk, committed or not.
    Comments, docstrings and layout do not count.
    """
    queue = [sys.modules[cls.__module__] for module in model.modules() for cls in type(module).__mro__]
    sources: dict[str, str] = {}
    while queue:
        module = queue.pop()
        package = module.__name__.partition(".")[0]
        file = getattr(module, "__file__", None) or ""
        if module.__name__ in sources or package in _LIBRARIES or not file.endswith(".py"):
            continue
        tree = _tree(module)
        sources[module.__name__] = _meaning(tree)
        queue += [other for other in _imported(module, tree) if _same_project(module, other)]
    # The shapes stand for the code that chose them, such as parameter matching.
    shapes = [(name, tuple(parameter.shape)) for name, parameter in model.named_parameters()]
    return hashlib.sha256(repr((sorted(sources.values()), shapes)).encode()).hexdigest()[:16]


def _tree(module: ModuleType) -> ast.Module:
    if module not in _trees or _trees[module][0] is not module.__spec__:  # a reload makes a new spec
        _trees[module] = module.__spec__, ast.parse(Path(str(module.__file__)).read_bytes())
    return _trees[module][1]


def _imported(module: ModuleType, tree: ast.Module) -> list[ModuleType]:
    """The modules that `module` imports at its top. Those imported on demand may or may not be loaded yet."""
    names = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = (module.__package__ or "").rsplit(".", node.level - 1)[:1] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return [sys.modules[name] for name in names if name in sys.modules]


def _same_project(module: ModuleType, other: ModuleType) -> bool:
    if module.__name__.partition(".")[0] == other.__name__.partition(".")[0]:
        return True
    file = getattr(other, "__file__", None)
    return file is not None and Path(file).parent == Path(str(module.__file__)).parent


def _meaning(node: object) -> str:
    """Like ast.dump, but the same in every Python version: empty fields are left out, and so are docstrings."""
    if isinstance(node, list):
        return "".join(map(_meaning, node))
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    fields = (f"{name}={_meaning(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
    return f"{type(node).__name__}({','.join(fields)})"


def commit() -> str | None:
    """The checkout's commit, marked when it has edits. None for an installed package."""
    checkout = Path(oqc.files.__file__).parents[1]
    if not (checkout / ".git").exists():
        return None
    try:
        head, edits = (
            subprocess.run(["git", *command], cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "--", "oqc", "configs"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return head[:12] + ("-dirty" if edits else "")


def versions() -> dict[str, str]:
    found = {"python": python_version()}
    for name in ("oqc", *(library for library in _LIBRARIES if library in sys.modules)):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found
