"""A text as a stretch of bytes that is read on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Text:
    source: Callable[[int, int], bytes]  # gives the bytes from a start to a stop
    span: range

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(lambda start, stop: content[start:stop], range(len(content)))

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, part: slice) -> Self:
        return replace(self, span=self.span[part])

    def read(self) -> bytes:
        return self.source(self.span.start, self.span.stop)

    def split(self, share: float) -> tuple[Self, Self]:
        """Cut off the last `share`, in one piece."""
        cut = len(self) - round(share * len(self))
        return self[:cut], self[cut:]


@dataclass(frozen=True)
class Corpus:
    train: Text
    test: Text
    fingerprint: str
    summary: str  # where the two texts come from, in words
