name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Lint and the whole suite, as `.ci/run` does anywhere.
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  # The tests that depend on the system, with every case. They need neither PyTorch nor JAX.
  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.x"]
        include:
          # The last llvmlite for Intel Macs has wheels up to Python 3.13.
          - os: macos-15-intel
            python: "3.13"
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install . --requirement tools/systems/requirements.txt
      - run: python -m lumigrad
      - run: python -m pytest @tools/systems/sample.txt
