"""The command line of `claude -p`."""

import os
from typing import Any

from harnesslog.harnesses.claude.files import ClaudeFiles, persists, projects_folder, with_settings
from harnesslog.harnesses.claude.setup import PROMPT_FLAGS, of_flags
from harnesslog.harnesses.commandline import CommandAdapter, CommandLine, Launch, Printed

# The real prompt is on the command line or on stdin. This empty one opens the run, and the transcript supplies the
# text.
_UNREAD_PROMPT = {"type": "user", "message": {"role": "user", "content": ""}}


class ClaudeCommand(CommandAdapter):
    def is_headless(self, line: CommandLine) -> bool:
        return line.has("-p", "--print", "--output-format")

    def is_unmistakable(self, line: CommandLine) -> bool:
        return self.prints(line) != "text"

    def prints(self, line: CommandLine) -> Printed:
        asked = line.value("--output-format")
        return "stream" if asked == "stream-json" else "result" if asked == "json" else "text"

    def launch(self, line: CommandLine) -> Launch:
        cwd, files, forks = os.getcwd(), None, line.has("--fork-session")
        env, flags = with_settings(line.env), {name: line.value(f"--{name}") for name in (*PROMPT_FLAGS, "effort")}
        settings: dict[str, Any] = {
            "setup": of_flags(flags, cwd, env),
            "cwd": cwd,
            "own_cli": True,
            "resumes": line.has("--resume", "-r", "--continue", "-c"),
            "inherits_totals": forks,
        }
        if persists(env) and not line.has("--no-session-persistence"):
            settings["folder"] = projects_folder(line.env, cwd)
            files = ClaudeFiles(settings["folder"], cwd)
            if (resumed := line.value("--resume", "-r")) and not forks:
                files.skip_history(resumed)
        if line.value("--input-format") == "stream-json":
            return Launch(settings, files, reads_prompts=True)
        return Launch(settings, files, prompt=_UNREAD_PROMPT)
