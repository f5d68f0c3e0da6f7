"""The command line of a generator whose programs are to become kernels."""

import argparse
import contextlib
import sys
from pathlib import Path

from tqdm import tqdm


def main(run, description):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.card_kernels import card_kernels, kernels_win

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--card-kernels", action="store_true", help="in the HIVM interpreter")
    options, failures = parser.parse_args(), 0
    with (
        kernels_win(),
        card_kernels() if options.card_kernels else contextlib.nullcontext() as card,
    ):
        for seed in tqdm(range(options.first, options.first + options.examples), disable=None):
            try:
                run(seed)
                if card:
                    card.assert_no_scalar_routine()
            except Exception as error:
                failures += 1
                tqdm.write(f"seed {seed}: {error}")
    print(f"{options.examples - failures} of {options.examples} programs agree.")
    sys.exit(failures > 0)
