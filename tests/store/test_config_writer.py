import codecs

import pytest

from harness.core.config import Config
from harness.core.errors import UsageError
from harness.store.config_writer import check_can_write, write_config
from harness.store.project import read_project

FAST = Config("fast", ("--iree-opt-level=O3", '--a="b\\c"'), rewrites=("fast-less-fusion",), threads=2)
USUAL = '# Héllo\n[project]\nname   =  "x"  # stays\n\n[tool.harness.configs.old]\nflags = [\n  "--x", # why\n]\n'


def written(tmp_path, data, config=FAST):
    file = tmp_path / "pyproject.toml"
    if data is not None:
        file.write_bytes(data)
    write_config(file, config)
    assert read_project(tmp_path).configs[config.name] == config
    return file.read_bytes()


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        USUAL.encode(),
        USUAL.encode().rstrip() + b" # no end of line",
        codecs.BOM_UTF8 + USUAL.replace("\n", "\r\n").encode(),
        USUAL.replace("\n", "\r\n", 2).encode(),
        USUAL.encode("utf-16"),
        USUAL.encode("cp1252"),
        b"[tool.harness]\nconfigs.old.flags = []\n[tool.other]\nx = nan\n",
    ],
)
def test_a_new_config_follows_the_bytes_that_were_there(tmp_path, data):
    assert written(tmp_path, data).startswith(data or b"")


def test_the_lines_that_are_added_end_as_the_files_do(tmp_path):
    after = written(tmp_path, USUAL.replace("\n", "\r\n").encode())
    assert after.count(b"\n") == after.count(b"\r\n")


def test_a_config_with_no_flags_is_written_too(tmp_path):
    assert written(tmp_path, None, Config("plain")) == b"[tool.harness.configs.plain]\nflags = []\n"


@pytest.mark.parametrize(
    "middle",
    [
        '[tool.harness.configs.fast]  # mine\nflags = ["--old"]\nexport = "jax-export"\n',
        '[tool.harness]\nconfigs = { old = { flags = ["--x"] } }\n',
        '[tool.harness.configs]\nfast = { flags = ["--old"] }\n',
        "[tool]\nharness = { fail_weak = true }\n",
        '[tool.harness.configs.fast]\nflags = []\n[tool.ruff]\nx = 1\n[tool.harness.configs.other]\nflags = ["--y"]\n',
    ],
)
def test_a_config_that_cannot_just_follow_is_edited_in_place(tmp_path, middle):
    before, after = "# first\r\n[project]\r\nname = 'x'\r\n\r\n", "\r\n# last\r\n[z]\r\nkey = 1 # stays\r\n"
    data = written(tmp_path, codecs.BOM_UTF8 + (before + middle.replace("\n", "\r\n") + after).encode())
    assert data.startswith(codecs.BOM_UTF8 + before.encode()) and data.endswith(after.encode())
    assert (b"# mine" in data) == ("# mine" in middle) and b"--old" not in data


@pytest.mark.parametrize("others", [b"[[x]]\na = 1\n[y]\n[[x]]\na = 2\n", b"[a]\r\nx = 1\r\n[b]\ny = 2\n"])
def test_a_config_that_is_replaced_moves_no_other_line_and_a_flag_that_stays_keeps_its_comment(tmp_path, others):
    kept = others + b'[tool.harness.configs.fast]\nflags = [\n  "--iree-opt-level=O3", # why\n'
    assert written(tmp_path, kept + b'  "--old",\n]\n').startswith(kept)


@pytest.mark.parametrize(("name", "says"), [("a.b", "letters"), ("", "letters"), ("o3", "O3"), ("OLD", "called old")])
def test_a_name_that_could_not_be_read_back_is_refused(tmp_path, name, says):
    (file := tmp_path / "pyproject.toml").write_text(USUAL)
    with pytest.raises(UsageError, match=says):
        check_can_write(file, name)


@pytest.mark.parametrize("threads", ["0", "65", '"two"'])
def test_a_number_of_threads_must_be_one_that_the_runtime_takes(tmp_path, threads):
    (tmp_path / "pyproject.toml").write_text(f"[tool.harness.configs.mine]\nthreads = {threads}\n")
    with pytest.raises(UsageError, match="threads must be"):
        read_project(tmp_path)
