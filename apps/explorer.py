"""The explorer as a script, for hosts that start one: python apps/explorer.py RUN... [--host HOST] [--port N]"""

import sys

from groundlab.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "explore")
    main()
