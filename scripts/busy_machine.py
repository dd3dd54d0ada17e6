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

ROUNDS = 5
RUN = ["model=tiny", "train_subset=1536", "test_subset=100", "epochs=2", "batch_size=128", "analyze=false"]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
UNWATCHED = "import oqc.training.run as run; run.share_busy_cores = lambda: None; "


def images_per_second(environment: dict[str, str], prelude: str = "") -> float:
    program = prelude + "from oqc.cli import main; raise SystemExit(main())"
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, "train", *RUN, *sys.argv[1:], f"output_dir={folder}"]
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        return json.loads(next(Path(folder).glob("*/result.json")).read_text())["images_per_second"]


def show_ratio(label: str, environment: dict[str, str], prelude: str = "") -> None:
    ratios = [images_per_second({}) / images_per_second(environment, prelude) for _ in range(ROUNDS)]
    print(f"{label}: {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}", flush=True)


if __name__ == "__main__":
    show_ratio("Idle, default / threads that always spin", {}, UNWATCHED)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            show_ratio("Beside a busy process, default / one thread", ONE_THREAD)
        finally:
            neighbour.kill()
