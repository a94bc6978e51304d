#!/usr/bin/env bash
# Compiles the kernels for Hopper with the NVRTC versions that PyTorch's older wheels bring. They
# warn of things that the newest does not, and know fewer cards.
set -euo pipefail
cd "$(dirname "$0")/.."

# NVIDIA has the oldest of them for no other processor.
[[ $(uname -m) == x86_64 ]] || exit 0

folder_of() {
  local target=$PWD/.venv/nvrtc/$1
  [[ -d $target/nvidia ]] ||
    .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --target "$target" "nvidia-cuda-nvrtc-cu12==$1.*" >&2
  echo "$target/nvidia/cuda_nvrtc/lib"
}

too_old=$(folder_of 12.0)
on_system=$(folder_of 12.8)
for version in 12.1 12.8; do
  # Tenon must pass over the one that is too old, and prefer any other to the system's.
  wanted=$(folder_of $version)
  LD_LIBRARY_PATH=$on_system TENON_CUDA_LIBRARY_PATH=$too_old:$wanted TENON_REQUIRE_NVRTC=$version \
    ctest --preset test --parallel "$(nproc)" --tests-regex 'sm_90a|NewerCard|/90$'
done
