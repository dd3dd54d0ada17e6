"""The same as `oqc sweep`."""

import sys

from oqc.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
