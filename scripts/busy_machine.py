"""How a default run fares beside a busy process, and what that costs it on an idle machine. For two idle cores.

python scripts/busy_machine.py [KEY=VALUE ...]
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROUNDS = 3
RUN = ["model=tiny", "train_subset=1536", "test_subset=100", "epochs=2", "batch_size=128", "analyze=false"]
# libgomp's own spin count, which our default replaces.
ONE_THREAD, SPINNING = {"OMP_NUM_THREADS": "1"}, {"GOMP_SPINCOUNT": "300000"}


def images_per_second(environment: dict[str, str]) -> float:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "oqc", "train", *RUN, *sys.argv[1:], f"output_dir={folder}"]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        return json.loads(next(Path(folder).glob("*/result.json")).read_text())["images_per_second"]


def show_ratio(label: str, other: dict[str, str]) -> None:
    ratios = [images_per_second({}) / images_per_second(other) for _ in range(ROUNDS)]
    print(f"{label}: {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}", flush=True)


if __name__ == "__main__":
    show_ratio("Idle, default / spinning threads", SPINNING)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            show_ratio("Beside a busy process, default / one thread", ONE_THREAD)
        finally:
            neighbour.kill()
