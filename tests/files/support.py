import os
import subprocess

GIT = "git -c user.name=Test -c user.email=test@example.com -c init.defaultBranch=main"


def sh(folder, command):
    """`git` in the command has an identity."""
    done = subprocess.run(command.replace("git ", f"{GIT} "), shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, files):
    """Its files are older than its index, so git vouches for them."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))
    sh(folder, "git init -q && git add -A && git commit -q -m First")


def changed(artifacts, folder):
    return sorted((os.path.relpath(each.path, folder), each.change) for each in artifacts if each.kind == "file")


def commits(artifacts):
    return [
        (each.value["message"], [(file["path"], file["change"]) for file in each.value["files"]])
        for each in artifacts
        if each.kind == "commit"
    ]


def evidence(run):
    return {warning.type: warning.evidence for warning in run.warnings}
