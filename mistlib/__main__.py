"""``python -m mistlib`` is the command ``mistlib``."""

import sys

from mistlib.cli import main

if __name__ == "__main__":
    sys.exit(main())
