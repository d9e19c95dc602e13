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

  oldest-nvcc:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: oldest
          create-args: python=3.12 pip cuda-nvcc=12.0 cuda-version=12.0 gxx_linux-64=12
      - name: Build with nvcc 12.0
        shell: bash -el {0}
        run: |
          JAX_HE_CUDA=ON JAX_HE_CUDA_ARCH=90 python -m pip install --verbose .
          python -I -m jax_he doctor
