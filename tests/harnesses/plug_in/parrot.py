"""A whole harness, whose model says back what it is told. It has an SDK, a history and a command line."""

import json
import sys
import time
import uuid
from pathlib import Path


class Parrot:
    def __init__(self):
        self.session = str(uuid.uuid4())

    def ask(self, prompt):
        return self._send(prompt)["answer"]

    def _send(self, prompt):
        if not prompt:
            raise ValueError("there is nothing to say back")
        turn = {"parrot": 1, "session": self.session, "id": str(uuid.uuid4()), "at": time.time(), "prompt": prompt}
        turn |= {"answer": f"{prompt} {prompt}", "words_in": len(prompt.split()), "words_out": 2 * len(prompt.split())}
        folder = Path.home() / ".parrot"
        folder.mkdir(exist_ok=True)
        with open(folder / f"{self.session}.jsonl", "a") as history:
            print(json.dumps(turn), file=history)
        return turn


if __name__ == "__main__":
    said = Parrot()._send(sys.argv[-1])
    print(json.dumps(said) if "--json" in sys.argv else said["answer"])
