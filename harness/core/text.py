"""Text as editors and spreadsheets save it."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# In order of preference. UTF-16 needs its byte order mark, and Latin-1 takes any bytes.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def _reading(data: bytes) -> "CharsetMatch":
    from charset_normalizer import from_bytes  # late: a bundle is replayed without it

    # The library's own ranking goes by how the text looks, which for a short file is chance.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    return min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))


def decode_text(data: bytes) -> str:
    """UTF-8 with or without a byte order mark, UTF-16 with one, or else cp1252. No bytes are refused."""
    return str(_reading(data))


def encode_like(original: bytes, text: str) -> bytes:
    """The text with the encoding, the byte order mark and the line ends of the file that it replaces."""
    return in_encoding_of(original, text.replace("\n", "\r\n") if "\r\n" in decode_text(original) else text)


def in_encoding_of(original: bytes, text: str) -> bytes:
    reading = _reading(original)
    encoding = reading.encoding
    if encoding == "utf_16":  # Python would write this machine's byte order
        encoding = "utf_16_le" if original.startswith(b"\xff") else "utf_16_be"
    return ("\ufeff" * reading.bom + text).encode(encoding)


def safe_file_name(text: str) -> str:
    """Also for a shell, and for IREE's options, which give `=` and `@` a meaning."""
    return re.sub(r"[^\w.+-]+", "_", text).lstrip(".-")[-150:] or "_"
