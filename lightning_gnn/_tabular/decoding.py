"""From a file to its bytes, and from bytes to text."""

import io
import zipfile
from pathlib import Path

import chardet
from xopen import xopen

from lightning_gnn.errors import InputError

# A compressed file may hold so many bytes, or so many times its own size if that is more.
MAX_UNPACKED = 10**9
MAX_RATIO = 100
_PIECE = 1 << 27
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed if it is compressed."""
    # Without a file name, xopen goes by the content. Browsers unpack a download and keep its .gz.
    stored = path.read_bytes()
    try:
        stream = xopen(io.BytesIO(stored), "rb", threads=0)
        data = stream.read(max(_PIECE, len(stored)))
        size = len(data)
        while piece := len(stream.read(_PIECE)):  # measured before it is held
            check_unpacked(path, size := size + piece)
        return data if size == len(data) else xopen(io.BytesIO(stored), "rb", threads=0).read()
    except InputError:
        raise
    except Exception as error:  # each codec has an error class of its own
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def check_archive(path: Path) -> None:
    """``check_unpacked`` for a zip file, which lists the sizes of its members."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_unpacked(path, sum(member.file_size for member in archive.infolist()))


def check_unpacked(path: Path, size: int) -> None:
    """Refuse a small file that would fill the memory."""
    limit = max(MAX_UNPACKED, MAX_RATIO * path.stat().st_size)
    if size > limit:
        raise InputError(
            f"{path} unpacks to more than the limit of {limit / 1e9:.3g} GB, which is over "
            f"{MAX_RATIO} times its size. If that is right, give it without compression."
        )


def as_utf8(path: Path, data: bytes, encoding: str | None = None) -> tuple[bytes, str]:
    """A file's text as UTF-8, and the name of its encoding if that was another."""
    # charset-normalizer would take some valid UTF-8 tables with £ or µ for another encoding.
    encoding = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    is_utf8 = (encoding or "ascii").lower() in _ENCODINGS[:3]
    try:
        text = data.decode(encoding or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or set "
            "encoding."
        ) from error
    return text.removeprefix("\ufeff").encode(), "" if is_utf8 else str(encoding)
