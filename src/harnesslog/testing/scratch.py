"""A copy of a project in which an agent can work without touching the original."""

import os
import shutil
from pathlib import Path


def copy_project(folder: Path, parent: Path) -> Path:
    """Returns the copy, which is in `parent` and has the folder's name."""
    folder, parent = folder.resolve(), parent.resolve()
    copy = parent / folder.name

    def left_out(inside: str, names: list[str]) -> list[str]:
        # The `.git` of a work tree or a submodule is a file that leads to the real repository.
        leads_out = [name for name in names if name == ".git" and not _is_plain_folder(Path(inside, name))]
        return [*leads_out, *(name for name in names if parent.is_relative_to(Path(inside, name))), "__pycache__"]

    shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        target = Path(os.path.realpath(folder / link.relative_to(copy)))
        link.unlink()
        is_inside = target.is_relative_to(folder)
        link.symlink_to(os.path.relpath(copy / target.relative_to(folder), link.parent) if is_inside else target)
    return copy


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
