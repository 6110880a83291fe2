"""Where machine code is kept, since an artifact is never trusted to hold any."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(kind: str) -> Path:
    root = os.environ.get("ORBITALC_CACHE") or platformdirs.user_cache_dir("orbitalc")
    folder = Path(root, kind).resolve()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder
