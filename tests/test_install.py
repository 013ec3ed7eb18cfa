"""The wheel, used outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_plugin_the_command_and_the_cases(project, tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site], cwd=ROOT, check=True)
    (wheel,) = site.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.partition("/")[0].partition("-")[0] for name in archive.namelist()} == {"harness"}
        archive.extractall(site)
    monkeypatch.setenv("PYTHONPATH", os.fspath(site))
    assert project.run(sys.executable, "-c", "import harness; print(harness.__file__)").output.startswith(str(site))

    run = project.harness("run", "--device", "vmvx", "-k", "conv_known_values or dynamic_reshape")
    assert run.status == 0, run.output
    assert [(line["id"], line["verdict"], line["known"]) for line in run.results] == [
        ("cases/conv.py::conv_known_values[strides1x1-vmvx]", "pass", False),
        ("cases/conv.py::conv_known_values[strides2x2-vmvx]", "pass", False),
        ("cases/dynamic_shapes.py::dynamic_reshape[vmvx]", "error", True),
    ]
    project.cases('double = case(f32["4"])(lambda x: x * 2)', "mine.py")
    assert project.harness("run", "mine.py", "--device", "vmvx").verdicts == {"double[vmvx]": "pass"}
