"""Splits sentences, but dies, hangs or fails over some: once if they start with "shaky", and always with "poison"."""

import os
import random
import sys
import time
from pathlib import Path

from pystorm import Bolt, Tuple


class Unreliable(Bolt):
    auto_ack = False

    def initialize(self, conf: dict, context: dict) -> None:
        self.notes = Path(sys.argv[1])
        self.notes.mkdir(exist_ok=True)
        (self.notes / f"child-{os.getpid()}").touch()
        self.log("ready to split")

    def process(self, tup: Tuple) -> None:
        words = tup.values.sentence.split()
        for word in words:
            self.emit([word, len(word)])
        note = self.notes / "-".join(words)
        if words[0] == "poison":
            self.misbehave(tup, words[1])
        elif words[0] == "shaky" and not note.exists():
            note.touch()
            self.misbehave(tup, random.choice(["die", "fail", "raise"] * 3 + ["hang"]))
        else:
            self.ack(tup)

    def misbehave(self, tup: Tuple, way: str) -> None:
        if way == "die":
            os._exit(1)
        elif way == "hang":
            time.sleep(1000)
        elif way == "raise":
            raise ValueError("cannot split this")
        self.fail(tup)


Unreliable().run()
