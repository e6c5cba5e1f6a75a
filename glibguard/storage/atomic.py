"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], chunks: Iterable[bytes]) -> None:
    """Replace a file's content, and keep its permissions. After an `OSError` or a kill, the old content is intact."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device has no content to keep, and must not be replaced.
        with open(path, "wb") as stream:
            stream.writelines(chunks)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        if temporary.exists():
            temporary.unlink()
