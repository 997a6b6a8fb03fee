"""What `scope(track_files=True)` makes a prompt and a turn's ending wait.

Each folder has the given number of 8 kB text files, 25 to a folder, and a warm page cache. In a repository they are
committed. Between the first two looks, 20 files change and one commit is made. Figures are medians of five, in ms.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harnesslog.files import changes, pictures

GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def commit(folder):
    subprocess.run([*GIT, "add", "-A"], cwd=folder, check=True)
    subprocess.run([*GIT, "commit", "-qm", "Work"], cwd=folder, check=True)


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments, time.monotonic() + 60), (time.perf_counter() - began) * 1000


def measure(folder, count, in_git):
    paths = [Path(folder, str(number // 25), f"{number}.py") for number in range(count)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"# {path.name}\n" + "".join(f"value_{line} = compute({line})\n" for line in range(330)))
        os.utime(path, (1e9, 1e9))
    if in_git:
        subprocess.run([*GIT, "init", "-q"], cwd=folder, check=True, capture_output=True)
        commit(folder)
    for _ in range(5):
        time.sleep(0.1)  # a file that has only just changed is read again
        before, first = timed(pictures.take, folder, None, ())
        for path in paths[:: count // 20]:
            with path.open("a") as file:
                file.write("more = 1\n")
        if in_git:
            commit(folder)
        after, second = timed(pictures.take, folder, before, ())
        found, comparing = timed(changes.between, [before, after], {})
        assert len(found.artifacts) == 20 + in_git
        yield first, second, timed(pictures.take, folder, after, ())[1], comparing


if __name__ == "__main__":
    print("| Folder | Files | First prompt | Ending | Next prompt | Comparing |")
    for in_git in (True, False):
        for count in map(int, sys.argv[1:] or (2_000, 20_000)):
            with tempfile.TemporaryDirectory() as folder:
                columns = zip(*measure(os.path.realpath(folder), count, in_git), strict=True)
                figures = " | ".join(f"{statistics.median(column):.0f}" for column in columns)
            print(f"| {'Repository' if in_git else 'Plain'} | {count:,} | {figures} |")
