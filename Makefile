PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# A file's tests stay on one worker, so that its fixtures are made once.
TEST := $(BIN)/pytest -n auto --dist loadfile
# Without bytecode, every pytest process compiles its plugins again.
unexport PYTHONDONTWRITEBYTECODE

# For `make nightly`; docs/how-to/nightly.md describes them.
RESULTS = reports
PARTS = $(if $(JOIN),,benchmarks cases)
CASES = cases
SUITES = jax
SAMPLE = 300
CONFIGS = default,O2
JOBS = auto
VERDICT = yes
option = $(if $(2),$(1) $(2))
nightly_benchmarks = --benchmark-only $(BENCHMARKS)
nightly_cases = $(CASES) $(addprefix --suite=,$(SUITES)) $(if $(SUITES),$(call option,--sample,$(SAMPLE))) \
	$(call option,--shard,$(SHARD)) -n $(JOBS)
nightly_part = $(or $(nightly_$(1)),$(error PARTS takes benchmarks and cases, not $(1)))
nightly_run = --run='$(subst ','\'',$(strip $(nightly_part) $(call option,--device,$(DEVICES)) \
	$(call option,--config,$(CONFIGS)) -q $(ARGS)))'

# For `make test-quick`: some tests of every layer, from the bottom up.
QUICK = core ir/test_named_constants.py ir/rewrites/test_rewrite_arithmetic.py backends/test_staging.py \
	oracle/test_numerics.py oracle/test_witnesses.py known_issues/test_known_issues.py ir_patterns/test_ir_patterns.py \
	known_issues/test_mismatch_evidence.py sources/test_scenarios.py store run/test_findings.py run/test_piecewise.py \
	tools/bundle/test_bundled_findings.py api/test_library.py report/test_worse.py plugin/test_plugin.py \
	cli/test_finding.py::test_a_bundle_lists_what_pytest_collects_and_judges_raises

.PHONY: cases test test-slow test-quick lint install nightly report

cases: $(INSTALLED)
	$(BIN)/pytest cases -n auto $(ARGS)

test: $(INSTALLED)
	$(TEST) tests -m 'not slow' $(ARGS)

# What CI only samples: whole studies, downloads of old releases, random programs for each rewrite, and four devices.
test-slow: $(INSTALLED)
	$(BIN)/harness devices --install cpu-aarch64
	$(TEST) tests -m slow $(ARGS)
	REWRITE_EXAMPLES=5 $(TEST) tests/ir/rewrites -m hypothesis $(ARGS)
	$(BIN)/pytest cases -n auto --device vulkan,vulkan-baseline,vmvx,cpu-aarch64 --require-device $(ARGS)

test-quick: $(INSTALLED)
	$(TEST) $(addprefix tests/,$(QUICK)) $(ARGS)

nightly: $(INSTALLED)
	$(BIN)/harness nightly --results '$(RESULTS)' $(foreach part,$(PARTS),$(call nightly_run,$(part))) \
		$(call option,--join,$(JOIN)) $(call option,--markdown,$(MARKDOWN)) $(if $(VERDICT),,--no-verdict) \
		$(foreach glob,$(GONE),--gone='$(glob)')

report: $(INSTALLED)
	$(BIN)/harness report '$(RESULTS)'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# As pip does for a wheel. Where Python may not write bytecode, every worker would compile its sources again.
	$(BIN)/python -m compileall -q harness pytest_harness.py
	touch $@
