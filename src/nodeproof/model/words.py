"""Finds any of many plain words in a large text, about as fast as grep."""

import functools
from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, MatchKind


class Words:
    """Up to 64 words are searched for with vector instructions. More take several times as long."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(dict.fromkeys(words))

    @functools.cached_property
    def _automaton(self) -> BytesAhoCorasick:
        # The library is fast only with a leftmost kind of match, and only on bytes.
        return BytesAhoCorasick([word.encode() for word in self.words], matchkind=MatchKind.LeftmostLongest)

    def any_in(self, text: str) -> bool:
        return bool(self._automaton.find_matches_as_indexes(_bytes(text)))

    def found_in(self, text: str) -> set[str]:
        return {self.words[number] for number, _, _ in self._automaton.find_matches_as_indexes(_bytes(text))}

    def lines_in(self, text: str) -> list[str]:
        """Each line that holds one of the words, without its newline."""
        data = _bytes(text)
        matches = self._automaton.find_matches_as_indexes(data)
        lines, end = [], 0
        for _, position, _ in matches:
            if position >= end:
                end = data.find(b"\n", position)
                end = len(data) if end < 0 else end
                lines.append(data[data.rfind(b"\n", 0, position) + 1 : end])
        return b"\n".join(lines).decode(errors="surrogatepass").split("\n") if lines else []


def count_lines(text: str) -> int:
    """Twice as fast as `count`, which does not use memchr."""
    data = _bytes(text)
    return len(data) - len(data.replace(b"\n", b""))


_last = ("", b"")


def _bytes(text: str) -> bytes:
    """Several searches go through each block of a large file, and one encoding serves them all."""
    global _last
    last = _last
    if last[0] is not text:
        last = _last = text, text.encode(errors="surrogatepass")
    return last[1]
