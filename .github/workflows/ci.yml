name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        include:
          - python: "3.11"
          - python: "3.13"
            kernel: numpy
    env:
      CONFORMAL_TEST_ALL: 1
      CONFORMAL_KERNEL: ${{ matrix.kernel }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: bash .ci/run
