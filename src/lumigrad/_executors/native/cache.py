"""Machine code kept on disk between processes.

An entry is one file: a checksum of its key and content, then the content. It appears by an atomic
rename, so processes need no lock. Whatever goes wrong here costs a compilation and nothing else.
"""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

MAX_BYTES = 256 * 2**20
MAX_ENTRIES = 4096

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# The folder may be one that the user keeps other files in: only these names are ever removed.
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.code|\w*\.partial)")


def folder() -> Path:
    chosen = os.environ.get("LUMIGRAD_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("lumigrad", appauthor=False)


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is about to be executed, so nobody else may have been able to write it."""
    if not hasattr(os, "geteuid"):  # Windows guards the user's folders by access lists
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def read(key: str) -> bytes | None:
    """The content stored under `key`, unless it is absent, damaged or someone else's."""
    path = folder() / f"{key}.code"
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return content


def write(key: str, content: bytes) -> None:
    place = folder()
    with contextlib.suppress(OSError):
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", key, place)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(partial, place / f"{key}.code")
        finally:
            Path(partial).unlink(missing_ok=True)
        # Scanning a full folder takes as long as a small compilation, so only one write in sixteen
        # does it. The key is a hash, so its first digit picks those at random.
        if key.startswith("0") or len(content) > MAX_BYTES // 1024:
            _evict(place)


def _evict(place: Path) -> None:
    """Keep the most recently used entries that fit within the limits."""
    entries = []
    with os.scandir(place) as listing:
        for entry in listing:
            if _OWN_FILE.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # another process may be evicting too
                    status = entry.stat()
                    entries.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), start=1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with contextlib.suppress(OSError):
                os.unlink(path)
