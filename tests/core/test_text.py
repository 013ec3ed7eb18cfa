import codecs

from hypothesis import assume, example, given
from hypothesis import strategies as st

from harness.core.text import decode_text, encode_like

MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\ufeff\0\r"), max_size=12)


@given(TEXTS)
@example("é")
@example("+/v8")  # the mark of UTF-7
@example("# coding: cp1252\né")
def test_unicode_reads_back_however_short(text):
    for mark, encoding in MARKS.items():
        data = mark + text.encode(encoding)
        assert decode_text(data) == text
        assert encode_like(data, text) == data


@given(st.text(st.characters(codec="cp1252"), max_size=12))
@example("é")
@example("5 €")
def test_cp1252_reads_back_unless_its_bytes_are_also_unicode(text):
    data = text.encode("cp1252")
    assume(data.decode(errors="ignore").encode() != data and not text.startswith(("ÿþ", "þÿ")))
    assert decode_text(data) == text


def test_one_late_letter_decides_a_long_file():
    text = "x" * 11_000_000 + "€"
    assert decode_text(text.encode()) == text == decode_text(text.encode("cp1252"))
    assert decode_text(b"x" * 11_000_000 + b"\x81").endswith("x\x81")


@given(st.sampled_from(list(MARKS)), st.binary(max_size=12))
def test_no_bytes_are_refused_or_lost(mark, data):
    assume(b"\r" not in data)
    assert encode_like(mark + data, decode_text(mark + data)) == mark + data
