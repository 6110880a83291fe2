"""Dask's worker command, which ends as soon as the study that started it does.

Its first argument is a folder to remove then. The others are Dask's.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading


def _end_with_parent(scratch: str) -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, as it does in a kill
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, args=[sys.argv.pop(1)], daemon=True).start()

    from distributed.cli.dask_worker import main

    main()
