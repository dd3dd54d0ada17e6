"""The same as `oqc tables`."""

import sys

from oqc.cli import main

if __name__ == "__main__":
    sys.exit(main(["tables", *sys.argv[1:]]))
