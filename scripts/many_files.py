"""How reading a user's images scales: CPU time and peak memory of `oqc data`, at N files and at ten times as many.

python scripts/many_files.py [N]
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

PER_CLASS, SIDE = 100, 8  # small images, so that the bookkeeping shows


def write_datasets(root: Path, count: int) -> list[Path]:
    """The same files in class folders and under a table. Every tenth is a copy of the one before it."""
    folders, table = root / "folders", root / "table"
    (table / "train").mkdir(parents=True)
    with (table / "train.csv").open("w") as rows:
        print("id,label", file=rows)
        for number in range(count):
            label = f"class_{number // PER_CLASS}"
            (folders / label).mkdir(parents=True, exist_ok=True)
            picture = (number - (number % 10 == 9)).to_bytes(SIDE * SIDE)
            Image.frombytes("L", (SIDE, SIDE), picture).save(file := folders / label / f"{number}.png")
            (table / "train" / file.name).hardlink_to(file)
            print(number, label, sep=",", file=rows)
    return [folders, table]


def cost(path: Path) -> str:
    keys = [f"dataset.path={path}", f"dataset.image_size={SIDE}", f"data_dir={path.parent}"]
    one_process = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}
    command = [sys.executable, "-m", "oqc", "data", "folder", *keys]
    with subprocess.Popen(command, env=one_process, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"oqc data failed on {path}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MiB"


if __name__ == "__main__":
    usual = int(sys.argv[1]) if sys.argv[1:] else 60_000
    for count in (usual, 10 * usual):
        with TemporaryDirectory() as root:
            for path in write_datasets(Path(root), count):
                print(f"{count:,} files, {path.name}: {cost(path)}; from the cache {cost(path)}", flush=True)
