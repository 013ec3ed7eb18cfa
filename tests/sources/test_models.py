from harness.sources.suites import Suite, is_suites_own


def test_the_suite_lists_its_models_without_a_download():
    subjects = Suite.parse("models").subjects()
    assert len(subjects) == 8 and not any(each.marks or is_suites_own(each.tags) for each in subjects)


def test_with_no_network_and_no_copy_the_suite_says_so_and_is_red(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(project.root / "empty"))
    run = project.pytest("--suite=models", "--device=cpu")
    assert run.status == 1 and set(run.verdicts.values()) == {"error"}
    assert all("there is no copy of" in each["message"] for each in run.results)
