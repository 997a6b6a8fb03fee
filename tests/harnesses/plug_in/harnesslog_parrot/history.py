import os

from harnesslog.harnesses.history import Head, History, Transcript
from harnesslog_parrot.turns import Turns

FORMATS = {"parrot-turns": Transcript(Turns)}


class ParrotHistory(History):
    formats = FORMATS

    def sniff(self, row):
        return Head("parrot-turns") if b'"parrot":' in row[:20] else None

    def folders(self, env):
        return [os.path.join(env.get("HOME") or os.path.expanduser("~"), ".parrot")]
