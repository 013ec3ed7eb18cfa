"""The plugin comes from the package's entry point. These folders hold no cases and no tests."""

collect_ignore = ["benchmarks", "docs", "harness", "reports"]
