"""What lies between two pictures of a real folder."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from harnesslog.files import changes, contents, diffs, git, pictures
from tests.files.support import changed, commits, repository, sh

FILES = {"a.txt": "one\ntwo\n", "pkg/b.txt": "b\n", ".gitignore": "*.log\nbuild/\n"}


def picture(folder, previous=None):
    return pictures.take(str(folder), previous, (), time.monotonic() + 60)


def compare(before, after):
    return changes.between([before, after], {}, time.monotonic() + 60)


def effect_of(command, folder, gaps=()):
    before = picture(folder)
    sh(folder, command)
    found = compare(before, picture(folder, before))
    assert found.gaps == list(gaps)
    return found.artifacts


@pytest.fixture
def repo(tmp_path):
    repository(tmp_path, FILES)
    return tmp_path


@pytest.mark.parametrize("is_plain", [False, True])
def test_each_kind_of_change_has_its_diff(repo, is_plain):
    if is_plain:
        shutil.rmtree(repo / ".git")
    found = effect_of("printf 'one\\n2' > a.txt; rm pkg/b.txt; echo new > c.txt; touch .gitignore", repo)
    assert [(each.change, each.diff, each.size) for each in found] == [
        ("update", "@@ -1,2 +1,2 @@\n one\n-two\n+2\n\\ No newline at end of file\n", 5),
        ("add", "@@ -0,0 +1,1 @@\n+new\n", 4),
        ("delete", "@@ -1,1 +0,0 @@\n-b\n", None),
    ]


def test_files_that_git_knows_are_not_read(repo, monkeypatch):
    (repo / "untracked.txt").write_text("x")
    read, real = [], contents.read
    monkeypatch.setattr(contents, "read", lambda path, **options: read.append(path) or real(path, **options))
    picture(repo)
    assert read == [str(repo / "untracked.txt")]


def test_what_was_dirty_before_counts_from_there(repo):
    sh(repo, "echo mine >> a.txt; echo mine >> pkg/b.txt; echo x > loose; git update-index --assume-unchanged a.txt")
    [found] = effect_of("echo theirs >> a.txt; git add pkg", repo)
    assert found.diff == "@@ -1,3 +1,4 @@\n one\n two\n mine\n+theirs\n"
    assert changed(effect_of("git checkout -q HEAD pkg", repo), repo) == [("pkg/b.txt", "update")]


def test_ignored_files_are_left_out_and_a_change_of_the_rules_changes_no_file(repo):
    sh(repo, "echo x > loose.txt; echo x > old.log; echo x > pkg/b.log")
    before = picture(repo)
    before.at += 5  # as if the files had been there for a while
    sh(repo, "echo loose.txt > .gitignore")
    assert changed(compare(before, picture(repo, before)).artifacts, repo) == [(".gitignore", "update")]
    sh(repo, "git checkout -q .gitignore")
    found = effect_of("mkdir build new; echo x | tee build/x new/x.log new/y old.log; git rm -q pkg/b.txt", repo)
    assert changed(found, repo) == [("new/y", "add"), ("pkg/b.txt", "delete")]


@pytest.mark.parametrize("inner", ["pkg", "build/work", "empty/deeper", "logs/deeper"])
def test_a_folder_inside_a_repository_shows_only_its_own_files(repo, inner):
    sh(repo, f"mkdir -p {inner} logs/deeper; echo x > logs/deeper/a.log")
    found = effect_of(f"echo x > new.txt; echo x >> {repo}/a.txt", repo / inner)
    assert changed(found, repo) == [(f"{inner}/new.txt", "add")]


def test_a_worktree_has_only_its_own_commits(repo, tmp_path_factory):
    tree = tmp_path_factory.mktemp("other") / "tree"
    sh(repo, f"git worktree add -q {tree}")
    found = effect_of(f"echo 3 >> a.txt; git commit -qam Mine; git -C {repo} commit -q --allow-empty -m Not", tree)
    assert commits(found) == [("Mine", [("a.txt", "update")])]
    assert found[0].diff.endswith(" two\n+3\n")
    assert found[1].commit == sh(tree, "git rev-parse HEAD")


@pytest.mark.parametrize("start", ["true", "git init -q", "git init -q; git config core.logAllRefUpdates false"])
def test_a_first_commit_is_found(tmp_path, start):
    sh(tmp_path, f"echo x > old; {start}")
    found = effect_of("git init -q; echo x > new; git add .; git commit -qm First", tmp_path)
    assert changed(found, tmp_path) == [("new", "add")]
    assert commits(found) == [("First", [("new", "add"), ("old", "add")])]


def test_only_commits_that_were_made_are_listed(repo):
    sh(repo, "git checkout -qb old; git commit -q --allow-empty -m Earlier; git checkout -q main")
    script = "git merge -q old; git checkout -qb side; git rm -q a.txt; git commit -qm Side; git checkout -q main"
    assert commits(effect_of(script, repo)) == [("Side", [("a.txt", "delete")])]
    assert commits(effect_of("git merge -q --no-ff -m Merge side", repo)) == [("Merge", [("a.txt", "delete")])]
    assert commits(effect_of("git clone -q . copy", repo)) == []


def test_a_repository_inside_the_folder_has_its_own_say(tmp_path):
    repository(tmp_path / "inner", FILES)
    found = effect_of("cd inner; echo x > x.log; echo 3 >> a.txt; git commit -qam Inner", tmp_path)
    assert (changed(found, tmp_path), len(commits(found))) == ([("inner/a.txt", "update")], 1)


def test_the_repository_is_not_written_and_none_of_its_programs_run(repo, tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "program").write_text(f"#!/bin/sh\ntouch {outside}/ran\ncat\n")
    (outside / "program").chmod(0o755)
    (repo / ".gitattributes").write_text("* filter=x diff=x\n")
    before = picture(repo)
    sh(repo, "echo 3 >> a.txt; git commit -qam Next; touch pkg/b.txt")
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external"):
        sh(repo, f"git config {key} {outside}/program")
    monkeypatch.setenv("GIT_DIR", str(outside))

    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in repo.rglob("*")}

    untouched = state()
    found = compare(before, picture(repo, before))
    picture(repo)
    assert (len(found.artifacts), found.gaps) == (2, [])
    assert state() == untouched
    assert not (outside / "ran").exists()


def test_without_git_the_files_are_still_found_and_the_gap_is_named(repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    gap = "git could not be started, so ignored files may be listed, and commits are not"
    [found] = effect_of("echo 3 >> a.txt", repo, [gap])
    assert found.diff.endswith("+3\n")


def test_converted_line_endings_are_no_change(repo):
    sh(repo, "git config core.autocrlf true; rm a.txt; git checkout -q a.txt; touch -t 200101010000 a.txt; git status")
    [found] = effect_of("printf '3\\r\\n' >> a.txt", repo)
    assert found.diff == "@@ -1,2 +1,3 @@\n one\r\n two\r\n+3\r\n"


def test_an_edit_that_leaves_size_and_times_alone_is_found(tmp_path):
    (tmp_path / "a").write_text("1\n")
    before = picture(tmp_path)
    (tmp_path / "a").write_text("2\n")
    status, file = (tmp_path / "a").stat(), before.files[str(tmp_path / "a")]
    file.modified_ns, file.changed_ns = status.st_mtime_ns, status.st_ctime_ns  # as within one tick
    [found] = compare(before, picture(tmp_path, before)).artifacts
    assert found.diff == "@@ -1,1 +1,1 @@\n-1\n+2\n"


def test_files_without_a_diff_say_why(repo, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "private").write_text("not for the record")
    found = effect_of(
        f"printf 'a\\0b' > binary; yes | head -c 2000000 > huge; yes | head -c 400000 > long; echo A=b > .env.local;"
        f"ln -s {outside}/private link; ln -s {outside} folder; ln -s . loop; mkfifo pipe; chmod +x a.txt; touch empty",
        repo,
    )
    assert {
        os.path.basename(each.path): each.omitted or (each.diff and each.diff.split("\n")[1]) for each in found
    } == {
        ".env.local": "secret",
        "a.txt": None,
        "binary": "binary",
        "empty": None,
        "folder": f"+{outside}",
        "huge": "too_large",
        "link": f"+{outside}/private",
        "long": "too_large",
        "loop": "+.",
    }


def test_odd_names_are_followed_through_git(tmp_path):
    names = ["new\nline", os.fsdecode(b"caf\xe9"), "-rf", "tab\t*"]
    repository(tmp_path, dict.fromkeys(names, "1\n"))
    found = effect_of('for name in ./*; do echo 2 >> "$name"; done; git commit -qam All', tmp_path)
    assert changed(found, tmp_path) == commits(found)[0][1] == [(name, "update") for name in sorted(names)]
    assert {each.diff for each in found[:-1]} == {"@@ -1,1 +1,2 @@\n 1\n+2\n"}


def test_what_a_plain_folder_generates_is_left_out(tmp_path):
    script = "mkdir node_modules env src; touch node_modules/x env/pyvenv.cfg env/x src/x"
    assert changed(effect_of(script, tmp_path), tmp_path) == [("src/x", "add")]


def test_limits_are_named(repo, monkeypatch):
    monkeypatch.setattr(changes, "MAX_CHANGES", 2)
    monkeypatch.setattr(git, "MAX_COMMITS", 1)
    gaps = ["only the last 1 of 2 commits are listed", "only 2 of 4 changed files are listed"]
    script = "touch pkg/1 pkg/2 y z; git commit -q --allow-empty -m 1; git commit -q --allow-empty -m 2"
    found = effect_of(script, repo, gaps)
    assert (changed(found, repo), commits(found)) == ([("y", "add"), ("z", "add")], [("2", [])])


@pytest.mark.slow
def test_a_database_of_this_process_keeps_its_lock(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as own:
        own.execute("CREATE TABLE t (x)")
        own.execute("BEGIN EXCLUSIVE")
        picture(tmp_path)
        other = "import sqlite3; sqlite3.connect('app.db', timeout=0).execute('BEGIN EXCLUSIVE')"
        assert b"locked" in subprocess.run([sys.executable, "-c", other], cwd=tmp_path, capture_output=True).stderr


def test_a_secret_is_masked_where_the_hunk_lacks_its_sign():
    body = [f"{letter * 3}line{'Zm9vYmFy' * 7}\n" for letter in "abcdefghijklmnop"]
    old = "".join(["-----BEGIN PRIVATE KEY-----\n", *body, "-----END PRIVATE KEY-----\n"])
    diff = diffs.hunks(old.encode(), old.replace("hhhline", "HHHline").encode())
    assert diff == "@@ -6,7 +6,7 @@\n" + "".join(f"{mark}[REDACTED]\n" for mark in "   -+   ")


def test_git_can_apply_the_diffs(tmp_path):
    chance, patch, wanted = random.Random(1), "", {}
    for number in range(200):
        old = [f"{chance.randrange(6)}\n" for _ in range(chance.randrange(1, 40))]
        new = [line if chance.random() < 0.9 else chance.choice(["", "x\n", "y\n" + line]) for line in old]
        old, new = "".join(old), "".join(new) + chance.choice(["", "end"])
        (tmp_path / str(number)).write_text(old)
        wanted[str(number)] = new
        if old != new:
            patch += f"--- a/{number}\n+++ b/{number}\n{diffs.hunks(old.encode(), new.encode())}"
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == wanted
