name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: mamba-org/setup-micromamba@v2 # with which .ci/run installs PostgreSQL and pgvector
      - run: .ci/run

  # These have never run. They may fail without failing the workflow, until they have passed once.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    continue-on-error: true
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install ".[dev]"
      - run: nearkin doctor --device cpu
      - run: nearkin demo
      - run: pytest tests/test_promises.py tests/test_head.py tests/test_resuming.py tests/test_onnx.py
