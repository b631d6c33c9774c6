"""Print the parts' rows as a Markdown table. The status is 1 if any is missed or has failed."""

import argparse
import sys

from .parts import PARTS
from .running import HEADER, run_all

parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"all, or some of: {' '.join(PARTS)}")
parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual rows")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"there is no part {unknown.pop()}")
print(HEADER, flush=True)
sys.exit(not run_all({name: PARTS[name] for name in options.parts or PARTS}, options.scale))
