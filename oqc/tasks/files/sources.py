"""Where a public dataset can be downloaded."""

from dataclasses import dataclass
from posixpath import basename, dirname


@dataclass(frozen=True)
class WebFile:
    url: str
    megabytes: int
    checksum: str  # "<algorithm>:<hex digest>"

    @property
    def name(self) -> str:
        return basename(self.url)

    @property
    def origin(self) -> str:
        return dirname(self.url)


@dataclass(frozen=True)
class HubFile:
    repository: str  # a dataset on Hugging Face
    revision: str
    path: str
    megabytes: int | None
    sha256: str | None  # where none is known, the counts of the images are the only check

    @property
    def name(self) -> str:
        return basename(self.path)

    @property
    def origin(self) -> str:
        return f"{self.repository} on Hugging Face"


Source = tuple[WebFile | HubFile, ...]  # an archive, or files that share a folder


@dataclass(frozen=True)
class Published:
    kind: str
    title: str
    sources: tuple[Source, ...]  # best first
