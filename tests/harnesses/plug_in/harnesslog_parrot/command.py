from harnesslog.harnesses.commandline import CommandAdapter, Launch


class ParrotCommand(CommandAdapter):
    def is_headless(self, line):
        return bool(line.words)

    def prints(self, line):
        return "stream" if line.has("--json") else "text"

    def launch(self, line):
        return Launch(settings={})
