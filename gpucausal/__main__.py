"""`python -m gpucausal`."""

import sys

from gpucausal.cli import main

if __name__ == "__main__":
    sys.exit(main())
