"""What the project asks of CuPy, and what the stand-in offers, against the real package."""

import ast
import inspect
import pkgutil
import re
from operator import attrgetter
from pathlib import Path

import pytest

from fastreg.formula.checking import FUNCTIONS

from . import needed, standing_in

ROOT = Path(__file__).parents[2]
CLASSES = ("ndarray", "RawKernel", "cuda.Stream", "cuda.Event", "cuda.Device", "cuda.MemoryPool")
BOOKKEEPING = {"architecture", "begin", "finish", "make_copies", "races"}
HELPERS = {"allocated", "builtins", "card", "np", "on_device", "SimpleNamespace"}


@pytest.fixture
def real(monkeypatch):
    """Reading a signature needs no cuBLAS, though importing some modules would load it."""
    cupy = needed("cupy")
    monkeypatch.setitem(vars(cupy.cuda), "cublas", None)
    return cupy


def signature(function):
    """Compiled functions give theirs in the first line of the docstring."""
    try:
        found = inspect.signature(function)
        if list(found.parameters)[:1] != ["args"]:
            return found
    except (TypeError, ValueError):
        pass
    line = re.match(r"[\w.]+\((.*)\)", (function.__doc__ or "").strip())
    if not line:
        return None
    text = re.sub(r"'[^']*'|\(\)", "0", line[1].replace("\\", ""))
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    listed = ", ".join(name.split()[-1] + "=None" * bool(equals) for name, equals, _ in parts)
    return inspect.signature(eval(f"lambda {listed}: None"))


def uses(text):
    """The dotted names in CuPy that a module mentions, each with its call if it is called."""
    nodes = list(ast.walk(ast.parse(text)))
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    imported = {
        alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("cupy")
        for alias in node.names
    }
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in imported:
            yield imported[node.id], calls.get(node)
        elif isinstance(node, ast.Attribute):
            name = re.sub(r"^(.*\.)?xp\.", "cupy.", ast.unparse(node))
            if re.fullmatch(r"cupyx?\.[\w.]+", name):
                yield name, calls.get(node)


def check(text):
    found = list(uses(text))
    for name, call in found:
        target = pkgutil.resolve_name(name)
        if call and (expected := signature(target)):
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            given = [arg for arg in call.args if not isinstance(arg, ast.Starred)]
            is_whole = given == call.args and len(keywords) == len(call.keywords)
            (expected.bind if is_whole else expected.bind_partial)(*given, **keywords)
    return {name for name, _ in found}


def test_every_name_and_call_in_the_project_suits_cupy(real):
    paths = [*(ROOT / "fastreg").rglob("*.py"), *(ROOT / "benchmarks").glob("gpu*.py")]
    names = set().union(*(check(path.read_text()) for path in paths))
    assert {"cupy.RawKernel", "cupy.unique", "cupyx.scipy.linalg.solve_triangular"} <= names


def test_every_function_of_a_formula_is_in_cupy_and_the_stand_in(real):
    with standing_in() as fake:
        for name in FUNCTIONS.values():
            assert hasattr(real, name) and hasattr(fake, name), name


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("backend.xp.ravel_multi_indices(a, b)", AttributeError),
        ("xp.take(a, b, mode='clip')", TypeError),
        ("xp.sqrt(a, where=b)", TypeError),
        ("cupy.RawKernel(code, name, flags=())", TypeError),
    ],
)
def test_a_planted_misuse_is_found(real, text, error):
    with pytest.raises(error):
        check(text)


def test_the_stand_in_offers_nothing_that_cupy_lacks(real):
    with standing_in() as fake:
        pass
    for owner in ("", "linalg", "random", "cuda.runtime", *CLASSES):
        ours, theirs = (attrgetter(owner)(m) if owner else m for m in (fake, real))
        public = {name for name in vars(ours) if not name.startswith("_")} - BOOKKEEPING - HELPERS
        assert public <= set(dir(theirs)), owner
    assert set(dir(fake.ndarray)) - set(dir(real.ndarray)) <= {"__dict__", "__weakref__"}
    assert issubclass(real.cuda.memory.OutOfMemoryError, MemoryError)
    assert real.cuda.runtime.CUDARuntimeError(2).status == 2


@pytest.mark.parametrize("name", ["ndarray.set", "cuda.Event.record", "RawKernel.__call__"])
def test_the_stand_ins_methods_take_what_cupys_do(real, name):
    with standing_in() as fake:
        parameters = inspect.signature(attrgetter(name)(fake)).parameters.values()
    ours = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    assert list(signature(attrgetter(name)(real)).parameters)[: len(ours)] == ours
