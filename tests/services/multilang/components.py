"""pystorm spouts and bolts. The first argument names one, and the second is a folder for what outlasts a process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from pystorm import BatchingBolt, Bolt, Spout

FOLDER = Path(sys.argv[2])


def is_first(event):
    path = FOLDER / event
    is_new = not path.exists()
    path.touch()
    return is_new


def record(name, line):
    with (FOLDER / name).open("a") as file:
        file.write(f"{line}\n")


class Moody(Bolt):
    """Emits its word in capitals, and then does what the word says."""

    def process(self, tup):
        word = tup.values.word
        self.emit([word.upper()])
        action, _, once = word.partition(" ")
        if once and not is_first(word):
            return
        if action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif action == "hang":
            signal.pause()
        elif action == "raise":
            raise ValueError("no such word")
        elif action == "junk":
            os.write(1, b"Hello from a stray print\n")
            signal.pause()
        elif action == "wide":
            self.emit([1, 2])
        elif action == "talk":
            self.log("a log message")
            self.report_metric("words", 1)
            print("a line of stderr", file=sys.stderr, flush=True)


class Unready(Bolt):
    def initialize(self, conf, context):
        raise FileNotFoundError("the model is missing")


class Loose(Bolt):
    """Acks first, and anchors nothing."""

    auto_ack = auto_anchor = False

    def process(self, tup):
        self.ack(tup)
        self.emit([tup.values[0].upper()])


class Summing(BatchingBolt):
    def group_key(self, tup):
        return tup.values.word

    def process_batch(self, key, tups):
        self.emit([key, len(tups)])


class Routing(Bolt):
    """Asks where a word went, and then sends that task's id to it directly."""

    def process(self, tup):
        [task] = self.emit([tup.values.word], stream="words", need_task_ids=True)
        assert self.context["task->component"][str(task)] == "gather"
        self.emit([task], stream="direct", direct_task=task)


class Numbers(Spout):
    """Emits the numbers below 300 that are not yet acked. Its first process dies halfway."""

    def initialize(self, conf, context):
        acked = FOLDER / "acked"
        done = {int(line) for line in acked.read_text().split()} if acked.exists() else set()
        self.left = [n for n in range(300) if n not in done]

    def next_tuple(self):
        if self.left:
            n = self.left.pop(0)
            if n == 150 and is_first("death"):
                os.kill(os.getpid(), signal.SIGKILL)
            self.emit([n, f"é{n}"], tup_id={"n": n}, need_task_ids=n % 2 == 0)

    def ack(self, tup_id):
        record("acked", tup_id["n"])

    def fail(self, tup_id):
        record("failed", tup_id["n"])
        self.left.append(tup_id["n"])


class Parent(Spout):
    """Starts a process of its own, says what it knows, and then heeds neither signals nor the end of its input."""

    def next_tuple(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        grandchild = subprocess.Popen(["sleep", "600"])
        tokens = [name for name in os.environ if name in ("TINE_TOKEN", "TINE_CALL_TOKEN")]
        self.log(f"I was given {sys.argv[3]}")
        self.emit(["many", "bad"])
        self.emit([len(tokens), f"{os.getpid()} {grandchild.pid}"])
        signal.pause()


globals()[sys.argv[1]]().run()
