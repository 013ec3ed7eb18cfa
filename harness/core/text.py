"""Text as editors and spreadsheets save it."""

import codecs


def is_utf16(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8 with or without a byte order mark, or UTF-16 with one."""
    return data.decode("utf-16" if is_utf16(data) else "utf-8-sig", errors)
