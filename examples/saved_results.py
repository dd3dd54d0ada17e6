"""A JSON file of finished measurements, so that an example continues where it was interrupted."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oqc.files import write_atomically


class SavedResults:
    def __init__(self, path: Path, protocol: dict[str, Any]) -> None:
        """`protocol` holds all that the results depend on, besides their keys."""
        self.path, self.protocol = path, protocol
        stored = json.loads(path.read_bytes()) if path.exists() else {"protocol": protocol, "results": {}}
        if differing := [key for key in protocol if stored["protocol"].get(key) != protocol[key]]:
            raise SystemExit(f"{path} holds results for another {', '.join(differing)}. Choose another --out.")
        self.results: dict[str, dict[str, Any]] = stored["results"]

    def get_or_measure(self, key: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if key not in self.results:
            self.results[key] = measure()
            content = {"protocol": self.protocol, "results": self.results}
            write_atomically(self.path, json.dumps(content, indent=1) + "\n")
        print(f"{key}: {self.results[key]}", flush=True)
        return self.results[key]
