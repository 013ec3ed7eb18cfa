import json
from datetime import datetime, timedelta

import pytest

from harness.report import update_site


class History:
    """A results folder written as another tool would write it, with only the documented fields."""

    def __init__(self, root):
        self.root = root
        self.count = 0

    def add(self, results=None, benchmarks=None, **facts):
        """`results` maps a case, or "case#n4@cpu+O2", to a verdict or to fields. `benchmarks` maps one to samples."""
        folder = self.root / "runs" / f"run-{self.count}"
        folder.mkdir(parents=True)
        started = datetime(2026, 1, 1) + timedelta(days=self.count)
        self.count += 1
        defaults = {"format": 1, "started": started.isoformat(), "machine": {"id": "one"}}
        (folder / "run.json").write_text(json.dumps(defaults | facts))
        lines = [self._result(name, fields) for name, fields in (results or {}).items()]
        (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        if benchmarks:
            lines = [self._series(name, fields) for name, fields in benchmarks.items()]
            (folder / "benchmarks.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return folder

    @staticmethod
    def _result(name, fields):
        variant, _, target = name.partition("@")
        (case, _, label), target = variant.partition("#"), target or "cpu"
        device, _, config = target.partition("+")
        fields = {"verdict": fields} if isinstance(fields, str) else fields
        stage = {"error": "compile", "compiled": "compile", "skipped": "export"}.get(fields["verdict"], "numerics")
        node_id = f"cases/a.py::{case}[{label}-{target}]" if label else f"cases/a.py::{case}[{target}]"
        line = {"format": 1, "id": node_id, "case": case, "device": device} | ({"config": config} if config else {})
        return line | {"stage": stage, "message": "", "known": False} | fields

    @staticmethod
    def _series(name, fields):
        fields = fields if isinstance(fields, dict) else {"samples": fields}
        return {"format": 1, "case": name, "device": "cpu", "variant": {}, "metric": "compile_seconds"} | fields

    def build(self):
        return update_site(self.root, reuse=False)

    def newest(self):
        return self.build().ledger.runs[-1]

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file() and not path.name.startswith("."))
        return {str(path.relative_to(self.root)): path.read_bytes() for path in paths}


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "reports")


@pytest.fixture(scope="module")
def module_history(tmp_path_factory):
    return History(tmp_path_factory.mktemp("it's a site") / "reports")
