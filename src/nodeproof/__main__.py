"""`python -m nodeproof`, for scripts that have no PATH to find the command on."""

import sys

from nodeproof.cli.main import main

sys.exit(main())
