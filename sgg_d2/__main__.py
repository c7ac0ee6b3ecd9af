"""`python -m sgg_d2`, which is how torchrun starts the commands."""

import sys

from sgg_d2.cli import main

if __name__ == "__main__":
    sys.exit(main())
