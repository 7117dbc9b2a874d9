"""`python -m numba_scan` runs the demo. With `check` it tests, and with `compile` it compiles."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from numba_scan.cli import demo


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if [*arguments[:1]] == ["compile"]:
        from numba_scan.cli import compile

        return compile.main(arguments[1:])
    parser = argparse.ArgumentParser(
        prog="python -m numba_scan",
        usage="%(prog)s [FILE ...]\n       %(prog)s check\n       %(prog)s compile ...",
        description="Index the 4-byte sequences of files with a sort and a scan, check the results"
        " against NumPy, and print the speed-up. `check` tests the GPU and prints the versions."
        " `compile` fills the kernel cache ahead of use.",
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="by default, the source of Python's own library"
    )
    files = parser.parse_args(arguments).files
    if files[:1] != ["check"]:
        return demo.main([Path(file) for file in files])
    if len(files) > 1:
        parser.error("check takes no arguments; to index a file of that name, write ./check")
    from numba_scan.cli import check

    return check.main()


if __name__ == "__main__":
    sys.exit(main())
