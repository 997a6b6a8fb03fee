"""The command line of `codex exec`."""

import os

from harnesslog.harnesses.codex.exec import ExecRollouts
from harnesslog.harnesses.commandline import CommandAdapter, CommandLine, Launch, Printed


class CodexCommand(CommandAdapter):
    def is_headless(self, line: CommandLine) -> bool:
        return line.has("exec", "e")

    def is_unmistakable(self, line: CommandLine) -> bool:
        return line.has("exec") and line.has("--json")

    def prints(self, line: CommandLine) -> Printed:
        return "stream" if line.has("--json", "--experimental-json") else "text"

    def launch(self, line: CommandLine) -> Launch:
        cwd = os.path.abspath(line.value("--cd", "-C") or ".")
        settings = {"cwd": cwd, "resumed": line.has("resume", "fork"), "ephemeral": line.has("--ephemeral")}
        return Launch(settings, ExecRollouts(line.env), normalizer="harnesslog.normalize.codex.exec:CodexExec")
