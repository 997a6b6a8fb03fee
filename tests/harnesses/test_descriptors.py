"""Shared code knows a harness only by its descriptor. import-linter checks the imports, and this the words."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest

import harnesslog
from harnesslog.harnesses.registry import BUILT_IN

SOURCE = Path(harnesslog.__file__).parent
NAMES = re.compile("|".join([*(harness.name for harness in BUILT_IN), "anthropic"]), re.IGNORECASE)
# The list of our own harnesses, and the scripted models, which users ask for by name.
NAME_THEM = (
    "harnesses/registry.py",
    "testing/__init__.py",
    "testing/demo.py",
    "testing/model_fixtures.py",
    "testing/apis/",
)


def named_in(code):
    """The harnesses' names in identifiers and strings. A sentence is for people, and may name what it likes."""
    for node in ast.walk(ast.parse(code)):
        for _, value in ast.iter_fields(node):
            if isinstance(value, bytes):
                value = value.decode(errors="replace")
            if isinstance(value, str) and len(value.split()) < 4:
                yield from NAMES.findall(value)


@pytest.mark.slow
def test_no_shared_file_names_a_harness():
    paths = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")]
    shared = [path for path in paths if not NAMES.search(path) and not path.startswith(NAME_THEM)]
    assert len(shared) > 150
    assert {path: names for path in shared if (names := set(named_in((SOURCE / path).read_text())))} == {}


def test_no_template_chooses_by_a_harness():
    code = [part for path in SOURCE.rglob("*.html") for part in re.findall(r"\{[{%].*?[%}]\}", path.read_text(), re.S)]
    assert code
    assert [part for part in code if NAMES.search(part)] == []


def test_no_shared_file_makes_up_the_name_of_a_harnesss_module():
    made_up = re.compile(r"""f["']harnesslog\.(harnesses|normalize|testing)[\w.]*\{""")
    assert [path.name for path in SOURCE.rglob("*.py") if made_up.search(path.read_text())] == ["registry.py"]


@pytest.mark.parametrize(
    "code", ['x == "claude"', "def fork_codex(): ...", 'f"{home}/.claude"', "a.OPENAI_KEY", "f(codex=1)", 'b"codex"']
)
def test_a_name_in_code_is_caught(code):
    assert list(named_in(code))


def references(value):
    if isinstance(value, tuple):
        return [found for item in value for found in references(item)]
    return [value] if isinstance(value, str) and value.startswith("harnesslog.") else []


@pytest.mark.parametrize("reference", references(BUILT_IN))
def test_all_that_a_descriptor_names_is_there(reference):
    assert pkgutil.resolve_name(reference)
