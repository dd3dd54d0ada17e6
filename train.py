"""The same as `oqc train`."""

import sys

from oqc.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
