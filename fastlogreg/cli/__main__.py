"""The `fastlogreg` program."""

import gc

from fastlogreg.cli import main

_GC_THRESHOLD = 500_000  # new objects; at Python's default, the collector takes a fifth of start-up


def run() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    try:
        main(windows_expand_args=False)  # a glob is one argument, which the commands expand
    finally:
        gc.freeze()  # spares the exit a sweep over every imported module


if __name__ == "__main__":
    run()
