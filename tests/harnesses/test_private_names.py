"""Only a harness's `sdk.py` may use what its SDK keeps private, and it has to check all that it uses."""

import ast
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import harnesslog

SOURCE = Path(harnesslog.__file__).parent
SDK_FILES = sorted(SOURCE.glob("harnesses/*/sdk.py"))
PACKAGES = ("claude_agent_sdk", "openai_codex", "openai", "anyio", "httpx")
PRIVATE = re.compile(r"\b_(?!harnesslog)[A-Za-z]\w*")
DEFINED = re.compile(r"(?:def |class |self\.)(_[A-Za-z]\w*)")
EXCUSED = {
    "harnesses/openai/bodies.py": {"_content", "_get_content_decoder"},  # httpx's, which `openai/sdk.py` checks
    "testing/server.py": {"_errors"},  # the scripted model's own
}


@cache
def private_in_sdks():
    files = [path for name in PACKAGES for path in Path(find_spec(name).origin).parent.rglob("*.py")]
    texts = (path.read_text() for path in files if not {"types", "resources", "generated"} & set(path.parts))
    defined = {name for text in texts for name in DEFINED.findall(text)}
    return defined | {part.removesuffix(".py") for path in files for part in path.parts[-3:] if PRIVATE.match(part)}


def on_other_objects(tree):
    """The private attributes of anything but `self`."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and PRIVATE.fullmatch(node.attr))
    return {node.attr for node in nodes if getattr(node.value, "id", None) != "self"}


def in_strings(tree):
    """The private parts of each string or import that is a dotted name, such as `getattr` or a seam takes."""
    texts = []
    suffixes = [node.args for node in ast.walk(tree) if getattr(getattr(node, "func", None), "attr", "") == "endswith"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and [node] not in suffixes:
            texts.append(node.value)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".") for alias in node.names]
            texts += [name for name in dotted if name.startswith(PACKAGES)]
    return {name for text in texts if re.fullmatch(r"[\w.]+", text) for name in PRIVATE.findall(text)}


def trespasses(code):
    tree = ast.parse(code)
    seams = {"Seam" for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Seam"}
    return (on_other_objects(tree) | in_strings(tree)) & private_in_sdks() | seams


@pytest.mark.slow
def test_no_other_file_uses_a_private_name_of_an_sdk():
    # The lint contracts keep the SDKs' objects away from the other packages, where a name may be the same by chance.
    files = [
        path for package in ("harnesses", "testing", "control", "cli") for path in (SOURCE / package).rglob("*.py")
    ]
    found = {}
    for path in set(files) - {*SDK_FILES, SOURCE / "harnesses/seams.py"}:
        name = path.relative_to(SOURCE).as_posix()
        if names := trespasses(path.read_text()) - EXCUSED.get(name, set()):
            found[name] = names
    assert found == {}


@pytest.mark.parametrize(
    "code",
    [
        "transport._options",
        "self._transport._ready = True",
        "getattr(client, '_proc', None)",
        "from claude_agent_sdk._internal.query import Query",
        "from openai import _base_client",
        "Seam(module, 'CodexClient.start', wrapper)",
    ],
)
def test_the_search_finds_each_way_to_use_one(code):
    assert trespasses(code)


@pytest.mark.parametrize("path", SDK_FILES, ids=lambda path: path.parent.name)
def test_each_private_attribute_that_an_accessor_uses_is_a_seam(path):
    tree = ast.parse(path.read_text())
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]

    def given_to(*functions):
        return {name for call in calls if call.func.id in functions for name in in_strings(call)}

    used = on_other_objects(tree) | given_to("getattr", "attrgetter")
    assert used and used <= given_to("Seam", "relying_on")
