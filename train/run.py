"""`omnivorous train`, as a script for `accelerate launch`."""

import os
import sys

from omnivorous_hf.cli import main

if __name__ == "__main__":
    # The launcher defaults to one thread, even for a lone process that has all the cores to itself.
    launched_alone = "ACCELERATE_USE_CPU" in os.environ and "WORLD_SIZE" not in os.environ
    if launched_alone and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]
    sys.exit(main(["train", *sys.argv[1:]]))
