name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# The three jobs together are what .ci/run does on a developer's machine.
jobs:
  tests:
    runs-on: ubuntu-latest
    container:
      # Debian, because Ubuntu's chromium is a snap.
      image: python:${{ matrix.python }}-bookworm
      # Without an init, the processes that the tests kill stay as zombies.
      # The tests of runners hide this machine's files from a worker, which takes a mount namespace.
      options: --init --cap-add SYS_ADMIN --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run --only-tests

  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: .ci/newest

  workflows:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: docker://rhysd/actionlint:1.7.12
      - uses: docker://rhysd/actionlint:1.7.12
        with:
          args: .github/examples/iree.yml
