import codecs
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import UsageError
from harness.tools.advisor.lengths import read_lengths


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("7, 5,7", {5: 1, 7: 2}),
        ("[5, 7]", {5: 1, 7: 1}),
        ("5x100,7", {5: 100, 7: 1}),
        ("5..7", {5: 1, 6: 1, 7: 1}),
        ("5-7x2", {5: 2, 6: 2, 7: 2}),
        ("10:30:10,4", {4: 1, 10: 1, 20: 1, 30: 1}),
    ],
)
def test_lists_and_ranges(text, calls):
    assert read_lengths("n", text) == calls


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (" ", "is empty"),
        (",", "not a whole number"),
        ("5,abc", "'abc' is not a whole number"),
        ("2.5", "not a whole number"),
        ("-3", "not a whole number"),
        ("0,4", "run from 1"),
        ("1,024", "thousands separator"),
        ("9..5", "lower first"),
        ("5x0", "no length has any calls"),
        ("1..99999999999", "over the limit"),
        ("absent.csv", "no file absent.csv"),
    ],
)
def test_a_bad_list_is_refused(text, says):
    with pytest.raises(UsageError, match=says):
        read_lengths("n", text)


@pytest.fixture
def read_file(tmp_path):
    def read(data):
        (tmp_path / "lengths.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_lengths("n", str(tmp_path / "lengths.csv"))

    return read


@pytest.mark.parametrize(
    "data",
    [
        "64,2\n1200,1\n",
        "64\n1200\n64",
        "64,1200,64\n",
        "residues\n64\n64\n1200\n",
        "Calls,Length\n2,64\n1,1200\n",
        codecs.BOM_UTF8 + b"n,calls\r\n64,2\r\n,\r\n1200,1\r\n\r\n",
        "length\tcount\r\n64\t2\r\n1200\t1\r\n".encode("utf-16"),
        "sep=;\nname;length;calls\ncafé, cold;64,0;2\nb;1200;1\n".encode("cp1252"),
        'Chains,2024\n\nid,n,calls,mass\n1,64.0,2,7.5\n2,"1,200",1,8\nTotal,1264,3,\n',
        "#,length\n1,64\n# a remark\n2,64\n3,1200\n",
        ",chain length\n0,64\n1,64\n2,1.2E+03\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read_file, data):
    assert read_file(data) == {64: 2, 1200: 1}


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ("", "holds no lengths"),
        ("length,calls\n", "holds no lengths"),
        ("length\n64\nmany\n", "line 3: 'many'"),
        ("length,calls\n,4\n", "line 2"),
        ("#DIV/0!\n64\n", "line 1"),
        ("length\n64.5\n", "not a whole number"),
        ("length;calls\n1.200;1\n", "ambiguous"),
        ("length\n64\n1,200\n", "a comma in a number"),
        ("64\n1,200\n", "a comma in a number"),
        ("id,residues\n1,64\n2,70\n", "cannot tell which"),
        (b"PK\x03\x04\x00\x00", "save it as CSV"),
    ],
)
def test_an_ambiguous_table_is_refused(read_file, data, says):
    with pytest.raises(UsageError, match=says):
        read_file(data)


@given(st.text('0123456789,;.x-: \n\t"nE', max_size=30))
def test_any_text_gives_lengths_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    for given_text in (text, str(path)):
        with contextlib.suppress(UsageError):
            calls = read_lengths("n", given_text)
            assert min(calls) > 0 and min(calls.values()) > 0
