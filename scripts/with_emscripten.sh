#!/usr/bin/env bash
# Runs a command with Emscripten on its PATH: with_emscripten.sh COMMAND...
# Debian's is too old, so it comes from conda-forge. Without micromamba, the PATH must have one.
set -euo pipefail

installed() {
  python3 "$(dirname "$0")/conda_forge.py" "$1-$2" "$1=$2"
}

if command -v micromamba >/dev/null; then
  PATH=$PATH:$(installed emscripten 4.0.9)/bin
  # The Binaryen that comes with it lacks options that it passes.
  EM_BINARYEN_ROOT=$(installed binaryen 121)
  export EM_BINARYEN_ROOT
fi
exec "$@"
