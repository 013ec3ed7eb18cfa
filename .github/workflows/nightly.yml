name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

env:
  STABLEHLO_COMMIT: 3c9301c11
  PUBLISH_OPTIONS: --no-site ${{ vars.PUBLISH_FAILURES == 'true' && '--with-failures --no-known' || '' }}

jobs:
  # Each part runs under the Makefile's CONFIGS, default and O2.
  # A part has no history, so it fails only if it cannot finish. The publish job says what is new.
  part:
    runs-on: ubuntu-latest
    timeout-minutes: 330 # longer than its steps may take, so that what has run is still uploaded
    strategy:
      fail-fast: false
      matrix:
        track: [tested, newest]
        part: [benchmarks, models, "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.track == 'tested' && '3.11' || '3.13' }}
      - name: Install
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq mesa-vulkan-drivers libvulkan1
          make install
      - name: Take the newest JAX and IREE
        if: matrix.track == 'newest'
        run: .venv/bin/pip install --upgrade jax jaxlib iree-base-compiler iree-base-runtime
      - name: Measure
        if: matrix.part == 'benchmarks'
        timeout-minutes: 300
        run: make nightly PARTS=benchmarks DEVICES=cpu ARGS=--require-device RESULTS=part VERDICT=
      - name: Run the pretrained models
        if: matrix.part == 'models'
        timeout-minutes: 300
        run: make nightly PARTS=cases CASES= SUITES=models SAMPLE= JOBS=1 DEVICES=cpu RESULTS=part VERDICT=
      - name: Run a shard
        if: matrix.part != 'benchmarks' && matrix.part != 'models'
        timeout-minutes: 300
        env:
          SHARD: ${{ matrix.part }}/12
        run: |
          git clone --quiet --filter=blob:none --no-checkout https://github.com/openxla/stablehlo "$RUNNER_TEMP/stablehlo"
          git -C "$RUNNER_TEMP/stablehlo" sparse-checkout set stablehlo/testdata
          git -C "$RUNNER_TEMP/stablehlo" checkout --quiet "$STABLEHLO_COMMIT"
          make nightly PARTS=cases SHARD="$SHARD" SAMPLE= SUITES="jax stablehlo:$RUNNER_TEMP/stablehlo/stablehlo/testdata" \
            DEVICES=cpu,vmvx,vulkan ARGS=--require-device RESULTS=part VERDICT=
      - name: Leave out the weights, inputs and source of failures
        if: ${{ !cancelled() }}
        env:
          PART: ${{ matrix.track }}-${{ matrix.part }}
        run: |
          # shellcheck disable=SC2086
          .venv/bin/harness publish part -o "public/$PART" $PUBLISH_OPTIONS
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.track }}-${{ matrix.part }}
          overwrite: true # that of an earlier attempt
          path: public
          retention-days: 7

  # Random sequences of runs, kills, resumes, merges and nights, set against a model of what may exit 0.
  sequences:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make install
      - env:
          SEQUENCES: 300
          SEQUENCES_SEED: ${{ github.run_number }}
        run: .venv/bin/pytest -q -s tests/plugin/test_sequences.py

  # 4,000 new compositions of the rewritten ops each night. A bug of IREE's own is kept, and does not fail the job.
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        config: [workarounds, O2+workarounds]
        part: [1, 2]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make install
      - name: Fuzz the rewrites
        env:
          CONFIG: ${{ matrix.config }}
          SEED: ${{ github.run_number }}${{ strategy.job-index }}
        run: >
          .venv/bin/harness fuzz --device cpu --config "$CONFIG" --seed "$SEED" --programs 1000 --seconds 7200
          --allow-backend-bugs --output findings
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: fuzz-${{ strategy.job-index }}
          overwrite: true
          path: findings
          if-no-files-found: ignore
          retention-days: 30

  # What CI only samples: whole studies, old releases of IREE, and all cases on every device.
  slow:
    runs-on: ubuntu-latest
    container:
      # Debian's sources have the packages for arm64 that the emulator needs. The options are as in ci.yml.
      image: python:3.11-bookworm
      options: --init --cap-add SYS_ADMIN --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - name: Install
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          apt-get update -qq
          apt-get install -y -qq mesa-vulkan-drivers libvulkan1 qemu-user openssh-server openssh-client bubblewrap
          make install
      - run: make test-slow ARGS=-q

  # Set the repository variable CUDA_RUNNER to true once a runner has the labels below.
  cuda:
    if: vars.CUDA_RUNNER == 'true'
    runs-on: [self-hosted, linux, cuda]
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v5
      - run: make nightly DEVICES=cuda ARGS=--require-device RESULTS=part VERDICT=
        timeout-minutes: 300
      - name: Leave out the weights, inputs and source of failures
        if: ${{ !cancelled() }}
        run: |
          # shellcheck disable=SC2086
          .venv/bin/harness publish part -o public/cuda-all $PUBLISH_OPTIONS
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: cuda-all
          overwrite: true
          path: public
          retention-days: 7

  publish:
    needs: [part, cuda]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: "{tested,newest,cuda}-*"
          merge-multiple: true # each holds a folder of its own name
          path: ${{ runner.temp }}/parts
      - name: Compare with the history, and add tonight to it
        env:
          PUBLISH_FAILURES: ${{ vars.PUBLISH_FAILURES }}
          GH_TOKEN: ${{ github.token }}
        run: |
          REPOSITORY_KB=$(gh api "repos/$GITHUB_REPOSITORY" --jq .size) || REPOSITORY_KB=0
          export REPOSITORY_KB
          .github/publish.sh "$RUNNER_TEMP/parts" "$RUNNER_TEMP/site"
      # These run on a red night too. Artifacts outlive an attempt, and Pages refuses two of one name.
      - id: upload
        if: ${{ !cancelled() }}
        uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
      - id: deploy
        if: ${{ !cancelled() && steps.upload.outcome == 'success' }}
        uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}
