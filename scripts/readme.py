"""Put the paper's table into README.md, from the committed records. `make report` runs it."""

import re
from pathlib import Path

from oqc.paper.main_table import main_table
from oqc.report.collection import collect

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)


def with_current_table(readme: str) -> str:
    table = main_table(collect(ROOT / "results/runs").views)
    return TABLE.sub(lambda _: table.markdown() if table else "No test run has finished yet.\n", readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(with_current_table(path.read_text(encoding="utf-8")), encoding="utf-8")
