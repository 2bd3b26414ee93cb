"""Runs `gela train` or `gela eval` on the Ray cluster that it is submitted to.

ray submit cluster/machines.yaml cluster/submit.py -- train r2r-cpu --data DATA --features F --out runs/a
ray job submit --working-dir cluster -- python submit.py train r2r-cpu --data DATA --features F --out runs/a
"""

import sys

from gela_cli.job import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
