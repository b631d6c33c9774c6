"""Runs a command, and prints its seconds, peak resident bytes and output as JSON.

It is a process of its own because a child's peak starts from that of its parent.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    json.dump(
        {"seconds": seconds, "peak": peak, "out": done.stdout, "err": done.stderr}, sys.stdout
    )
