"""The same as `oqc bench`."""

import sys

from oqc.cli import main

if __name__ == "__main__":
    sys.exit(main(["bench", *sys.argv[1:]]))
