"""Compare the decoder with Python's json on random documents for a given time.

python -m tests.benchmarks.fuzz_decoder SECONDS [--seed FIRST_SEED]
"""

import argparse
import faulthandler
import itertools
import random
import time
from contextlib import nullcontext

from tests.support.json_reference import compare_random_batch, use_smallest_buffers


def main() -> None:
    """Run one batch for each seed until the time is up. A failure names its seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=time.time_ns())
    arguments = parser.parse_args()
    faulthandler.enable()
    print(f"First seed: {arguments.seed}", flush=True)
    deadline = time.monotonic() + arguments.seconds
    document_count = 0
    for seed in itertools.count(arguments.seed):
        try:
            with use_smallest_buffers() if seed % 4 == 0 else nullcontext():
                document_count += compare_random_batch(random.Random(seed))
        except Exception as error:
            error.add_note(f"Repeat it with --seed {seed}.")
            raise
        if time.monotonic() > deadline:
            break
    print(
        f"No difference in {document_count:,} documents, in {arguments.seconds:.0f} s"
        f" ({time.process_time():.0f} s of processor time)."
    )


if __name__ == "__main__":
    main()
