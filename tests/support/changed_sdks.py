"""Scratch copies of an SDK, changed as a later release might change it."""

import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path


def copy_of(package, folder, changes):
    """Returns the variables for a process that imports the copy. `changes` maps whole words to their replacements."""
    source, changed = Path(find_spec(package).origin).parent, set()
    for path in source.rglob("*"):
        if not path.is_file():
            continue
        copy = folder / package / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix != ".py":
            copy.symlink_to(path)  # the binary is large
            continue
        shutil.copy2(path, copy)  # With its time, so that only a changed file is compiled again.
        for old, new in changes.items():
            text, count = re.subn(rf"(?<!\w){re.escape(old)}(?!\w)", new, copy.read_text())
            if count:
                copy.write_text(text)
                changed.add(old)
    assert changed == set(changes)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def renamed(package, folder, name):
    return copy_of(package, folder, {name: f"{name}_renamed"})


def released_as(package, folder, version):
    """The same code under another version's number."""
    variables = copy_of(package, folder, {})
    with (folder / package / "__init__.py").open("a") as file:
        file.write(f"\n__version__ = {version!r}\n")
    return variables
