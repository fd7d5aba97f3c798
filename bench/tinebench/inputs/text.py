"""Text: Zipf-distributed words, as one large file or as many documents, and files of distinct keys."""

import math
import random
import string
from pathlib import Path

import numpy as np

from tinebench.cache import made_once

VOCABULARY_WORDS = 1_000_000
WORDS_PER_LINE = 10
WORDS_PER_WRITE = 100_000


def _vocabulary() -> list[str]:
    """Distinct words, commonest first. As in English, the commonest have about three letters, and the rarest ten."""
    rng = random.Random(0)
    words: dict[str, None] = {}
    while len(words) < VOCABULARY_WORDS:
        typical_length = 2 + 0.55 * math.log(len(words) + 1)
        length = max(1, round(typical_length * rng.lognormvariate(0, 0.25)))
        words["".join(rng.choices(string.ascii_lowercase, k=length))] = None
    return list(words)


class _Zipf:
    """Draws the word of rank r with a probability proportional to 1 / r."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._words = np.array(_vocabulary(), dtype=object)
        self._cumulative = np.cumsum(1 / np.arange(1, VOCABULARY_WORDS + 1))

    def text(self, count: int) -> str:
        ranks = np.searchsorted(self._cumulative, self._rng.random(count) * self._cumulative[-1])
        words = self._words[ranks].tolist()
        return "".join(" ".join(words[at : at + WORDS_PER_LINE]) + "\n" for at in range(0, count, WORDS_PER_LINE))


def words(count: int) -> Path:
    def fill(folder: Path) -> None:
        with (folder / "words.txt").open("w") as file:
            zipf = _Zipf()
            for written in range(0, count, WORDS_PER_WRITE):
                file.write(zipf.text(min(WORDS_PER_WRITE, count - written)))

    return made_once(f"inputs/words-{count}", fill) / "words.txt"


def words_in_two_files(count: int) -> Path:
    """The lines of `words(count)`, for an engine that gives each file to one reader."""

    def fill(folder: Path) -> None:
        with words(count).open() as lines, (folder / "0.txt").open("w") as even, (folder / "1.txt").open("w") as odd:
            for number, line in enumerate(lines):
                (odd if number % 2 else even).write(line)

    return made_once(f"inputs/words-{count}-split", fill)


def documents(count: int) -> Path:
    def fill(folder: Path) -> None:
        zipf, rng = _Zipf(), random.Random(0)
        for number in range(count):
            (folder / f"{number:06}.txt").write_text(zipf.text(rng.randint(100, 500)))

    return made_once(f"inputs/documents-{count}", fill)


def key(number: int) -> str:
    return f"w{number:09}"


def key_occurrences(number: int) -> int:
    """Not the same for all keys, so that a look-up that finds the wrong key can be noticed."""
    return 1 + number % 2


def keys(count: int) -> Path:
    def fill(folder: Path) -> None:
        with (folder / "keys.txt").open("w") as file:
            file.writelines(f"{key(number)}\n" * key_occurrences(number) for number in range(count))

    return made_once(f"inputs/keys-{count}", fill) / "keys.txt"


def random_keys(count: int) -> Path:
    """Random 64-bit numbers in hex, one a line, in two files."""

    def fill(folder: Path) -> None:
        rng = random.Random(0)
        with (folder / "0.txt").open("w") as even, (folder / "1.txt").open("w") as odd:
            for step, written in enumerate(range(0, count, WORDS_PER_WRITE)):
                digits = rng.randbytes(8 * min(WORDS_PER_WRITE, count - written)).hex("\n", 8)
                (odd if step % 2 else even).write(digits + "\n")

    return made_once(f"inputs/random-keys-{count}", fill)
