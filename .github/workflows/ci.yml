# Each job is a make target, which installs what it needs.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        # The slow targets run weekly, and on request.
        target: >-
          ${{ fromJSON((github.event_name == 'push' || github.event_name == 'pull_request')
          && '["test", "test-wheel", "lint-changed"]'
          || '["test", "test-wheel", "lint", "test-sanitize", "test-cross"]') }}
    env:
      CCACHE_DIR: /tmp/ccache
      LINT_BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
    steps:
      - name: Install what the checkout and make need
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates git make
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: /tmp/ccache
          key: ccache-${{ matrix.target }}-${{ github.sha }}
          restore-keys: ccache-${{ matrix.target }}-
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'test-wheel'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
