"""The site in a real browser, opened from file://."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.report import update_site

SAMPLE = Path(__file__).parent / "samples/format-1"
SCRIPT = "<script>document.title='ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "chromium is not installed"
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on any console message, script error, dialog, missing file or request beyond the disk."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, permissions=["clipboard-read"])
    opened, problems = context.new_page(), []
    opened.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    for event in ("console", "pageerror", "dialog"):
        opened.on(event, lambda what, event=event: problems.append((event, str(what))))
    opened.on("requestfailed", lambda request: problems.append(("failed", request.url)))
    opened.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(("network", r.url)))
    yield opened
    context.close()
    assert problems == []


def rewrite(file, change):
    lines = [change(json.loads(line)) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture(scope="module")
def sample_site(tmp_path_factory):
    """The stored sample of real runs, and after it a run of the same cases, in which nothing changed."""
    results = shutil.copytree(SAMPLE, tmp_path_factory.mktemp("it's a site") / "reports")
    again = shutil.copytree(results / "runs/verdicts", results / "runs/verdicts-again")
    facts = json.loads((again / "run.json").read_text())
    (again / "run.json").write_text(json.dumps(facts | {"started": "2100-01-01"}))
    return update_site(results).index


def shown(page):
    return [name.partition("::")[2] for name in page.locator("#matrix tbody tr:visible th").all_inner_texts()]


def test_filter_and_search(page, sample_site):
    page.goto(sample_site.as_uri())
    assert shown(page) == ["wrong", "eig", "sine[n5]", "sine[n77]"]
    page.fill("#search", "SINE 77")
    assert shown(page) == ["sine[n77]"]
    page.fill("#search", "")
    page.select_option("#state", label="red")
    assert shown(page) == ["wrong"]
    page.select_option("#state", "pass")
    assert shown(page) == ["sine[n5]", "sine[n77]"]
    page.select_option("#device", label="cuda")
    assert shown(page) == []
    expect(page.locator("#matches")).to_have_text("0 of 4 cases")


def test_open_a_failure_and_follow_its_links(page, sample_site):
    page.goto(sample_site.as_uri())
    page.click("#matrix td.mismatch a")
    expect(page.locator("h1")).to_have_text("mismatch at numerics on cpu")
    for text in ("36 of 240 elements differ", "def wrong(x)", "stablehlo.multiply", "all within [0:12, 17:20]"):
        expect(page.locator("main")).to_contain_text(text)
    assert page.locator(".errors path").bounding_box()["width"] == pytest.approx(3 * 14, abs=1)
    page.locator(".command button").first.click()
    expect(page.locator(".command button").first).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    reproduced = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert reproduced.returncode == 1, reproduced.stderr
    page.get_by_role("link", name="failure.json").click()
    expect(page.locator("body")).to_contain_text('"verdict": "mismatch"')
    page.go_back()
    page.get_by_role("link", name="verdicts", exact=True).click()
    expect(page.locator("#broken")).to_contain_text("wrong")
    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="scale", exact=True).click()
    page.locator(".plot svg").first.click()
    expect(page.locator("#summary")).to_contain_text("Run benchmarks")
    page.get_by_role("link", name="Newest run").click()
    assert page.url == sample_site.as_uri()


def test_every_chart_loads(page, sample_site):
    page.goto(sample_site.as_uri())
    widths = page.locator("#benchmarks img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 5 and all(widths)


def test_no_state_is_told_by_colour_alone(page, history):
    known, stale = {"verdict": "mismatch", "known": True}, {"verdict": "pass", "fixed": True}
    history.add({"a": "pass", "b": "compiled", "c": "skipped", "d": known, "e": "mismatch", "f": stale})
    page.goto(history.build().index.as_uri())
    cells = page.locator("#matrix td")
    signs = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell, '::before').content)")
    assert len(set(signs)) == 6
    assert [text for text in cells.all_inner_texts() if "pass" in text] == ["pass"]


def test_a_long_matrix_unfolds_and_the_heat_map_searches_it(page, history):
    def tags(number):
        return {"suite": "jax", "group": "add" if number < 3 else "add_any", "dtype": "f32"}

    history.add({f"c{number}": {"verdict": "pass", "tags": tags(number)} for number in range(100)})
    page.goto(history.build().index.as_uri())
    assert len(shown(page)) < 100
    page.click("#show-all")
    assert len(shown(page)) == 100
    page.get_by_role("cell", name="3/3").click()
    assert shown(page) == ["c0", "c1", "c2"]


def test_a_script_in_a_name_or_a_diagnostic_does_not_run(page, history):
    history.add({SCRIPT: {"verdict": "error", "message": SCRIPT}}, commit=SCRIPT, flags=[SCRIPT])
    page.goto(history.build().index.as_uri())
    page.click("#broken a.case")
    expect(page.locator(".diagnostic")).to_have_text(SCRIPT)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_nothing_overflows_a_narrow_screen(page, sample_site, scheme):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    pages = sample_site.parent / "report-pages"
    for file in (sample_site, pages / "history.html", *pages.glob("runs/verdicts/*"), *pages.glob("trends/*")):
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, file


@pytest.mark.parametrize("planted_at", [3, 5])
def test_a_planted_regression_and_failure_are_on_the_first_screen_at_the_right_run(page, tmp_path, planted_at):
    """Six nights of the stored real runs. From one of them on, a case crashes and a compile is three times slower."""

    def crash(line):
        return line | {"verdict": "crash", "stage": "compile"} if line["id"].endswith("sine[n77-cpu]") else line

    def slow(line):
        is_planted = line["metric"] == "compile_seconds" and line["id"].endswith("n64-vmvx]")
        return line | {"samples": [3 * sample for sample in line["samples"]]} if is_planted else line

    for night in range(6):
        for name, file, plant in (("benchmarks", "benchmarks.jsonl", slow), ("verdicts", "results.jsonl", crash)):
            folder = shutil.copytree(SAMPLE / "runs" / name, tmp_path / f"runs/{night}-{name}")
            facts = json.loads((folder / "run.json").read_text()) | {"started": f"2026-01-0{night + 1}"}
            if night >= planted_at:
                rewrite(folder / file, plant)
                facts["versions"]["iree_compiler"] = "9.9"
            (folder / "run.json").write_text(json.dumps(facts))
    page.goto(update_site(tmp_path).index.as_uri())
    failure = page.locator("#broken li", has_text="sine[n77]")
    expect(failure).to_contain_text(f"first bad {planted_at}-verdicts · last good {planted_at - 1}-verdicts")
    slowdown = page.locator("#slower li")
    expect(slowdown).to_have_count(1)
    for text in ("×3.00", "scale[1-n64-vmvx]", f"at {planted_at}-benchmarks", "→ 9.9"):
        expect(slowdown).to_contain_text(text)
    for item in (failure, slowdown):
        expect(item).to_be_in_viewport(ratio=1)
    expect(page.locator("#broken h2")).to_have_text(f"Newly broken {int(planted_at == 5)}")
