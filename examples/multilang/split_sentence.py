"""Splits sentences into words. pystorm anchors each word to its sentence, and acks the sentence."""

from pystorm import Bolt, Tuple


class SplitSentence(Bolt):
    def process(self, tup: Tuple) -> None:
        for word in tup.values[0].split(" "):
            if word:
                self.emit([word])


if __name__ == "__main__":
    SplitSentence().run()
