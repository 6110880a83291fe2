"""Keeps each job's product as one JSON file, named after the job's key."""

from __future__ import annotations

import json
from pathlib import Path

from orbitalc.files.scratch import write_whole
from orbitalc.studies.jobs import Product, digest

FORMAT_VERSION = 1


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def get(self, key: str) -> Product | None:
        """None if it is missing, damaged or in another format, so that it is made again."""
        try:
            record = json.loads(self.path(key).read_bytes())
            product: Product = record["product"]
            return product if record == _record(key, product) else None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None

    def put(self, key: str, product: Product) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.path(key), json.dumps(_record(key, product)).encode())


def _record(key: str, product: Product) -> Product:
    checksum = digest([key, product])
    return {"format_version": FORMAT_VERSION, "checksum": checksum, "product": product}
