"""From a file's bytes to its text."""

import codecs
import io
from pathlib import Path

from xopen import xopen

from lightning_gnn.errors import InputError

_ZIP_AND_XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_utf8(path: Path, encoding: str | None = None) -> tuple[bytes, str]:
    """A file's decompressed text as UTF-8, and the name of its encoding if that was another."""
    # Without a file name, xopen goes by the content. Browsers unpack a download and keep its .gz.
    stored = io.BytesIO(path.read_bytes())
    try:
        data = xopen(stored, "rb", threads=0).read()
    except Exception as error:  # each codec has an error class of its own
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error
    if data.startswith(_ZIP_AND_XLS):
        raise InputError(f"{path} is a workbook or an archive. Save its table as CSV or Parquet.")
    # These are fixed rules, because a statistical detector such as charset-normalizer takes some
    # tables with symbols like £ or µ for UTF-16, even if they are valid UTF-8.
    if encoding is None:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "UTF-16"
        elif b"\0" in data[:2]:
            encoding = "UTF-16-BE" if data[0] == 0 else "UTF-16-LE"
        else:
            data = data.removeprefix(codecs.BOM_UTF8)
            try:
                if not data.isascii():
                    data.decode()
                return data, ""
            except UnicodeDecodeError:
                encoding = "Windows-1252"
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set encoding."
        ) from error
