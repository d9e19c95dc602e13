name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
      - name: Install nvcc
        # This package brings no C++ compiler, so the build uses the system's.
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/cuda" -c conda-forge cuda-nvcc-impl=13.0
          echo "$RUNNER_TEMP/cuda/bin" >> "$GITHUB_PATH"
      - run: .ci/run
      - uses: actions/upload-artifact@v5
        with:
          name: site
          path: build/site
