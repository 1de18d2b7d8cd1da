"""`python -m qops` is the `qops` command."""

import sys

from qops.cli import main

sys.exit(main())
