"""Finds any of many plain words in a large text, about as fast as grep."""

import functools
from collections.abc import Iterable

from ahocorasick_rs import BytesAhoCorasick, MatchKind

_MOST_WORDS = 64
"""That the library searches for with vector instructions. More take ten times as long."""
_PREFIX = 4
"""Bytes of each word that those instructions compare. One shorter word lowers that for all, and slows the search."""


class Words:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(dict.fromkeys(words))

    @functools.cached_property
    def _groups(self) -> list[tuple[list[str], BytesAhoCorasick]]:
        short = [word for word in self.words if len(word) < _PREFIX]
        long = [word for word in self.words if len(word) >= _PREFIX]
        groups = [short, *(long[at : at + _MOST_WORDS] for at in range(0, len(long), _MOST_WORDS))]
        # The library is fast only with a leftmost kind of match, and only on bytes.
        return [
            (words, BytesAhoCorasick([word.encode() for word in words], matchkind=MatchKind.LeftmostLongest))
            for words in filter(None, groups)
        ]

    def any_in(self, text: str) -> bool:
        return any(automaton.find_matches_as_indexes(_bytes(text)) for _, automaton in self._groups)

    def found_in(self, text: str) -> set[str]:
        return {
            words[number]
            for words, automaton in self._groups
            for number, _, _ in automaton.find_matches_as_indexes(_bytes(text))
        }

    def lines_in(self, text: str) -> list[str]:
        """Each line that holds one of the words, without its newline."""
        data = _bytes(text)
        starts = [start for _, automaton in self._groups for _, start, _ in automaton.find_matches_as_indexes(data)]
        lines, end = [], 0
        for position in sorted(starts):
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
