#!/usr/bin/env bash
# Installs what is missing for the named groups: setup.sh build test
# A group is some Debian or Ubuntu packages, and perhaps a file in requirements/ that goes into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

system_packages() {
  echo python3 python3-venv
  case $1 in
    build) echo g++ cmake ninja-build ccache python3-dev libhwy-dev libprotozero-dev libfmt-dev libcli11-dev \
      nlohmann-json3-dev pkg-config libre2-dev libutf8proc-dev ;;
    test) echo libgtest-dev libturbojpeg0 libpng16-16 libwebp7 libtiff6 libopenjp2-7 ;;
    models) echo iproute2 ;;
    aarch64) echo g++-aarch64-linux-gnu qemu-user ;;
    ppc64le) echo g++-powerpc64le-linux-gnu qemu-user ;;
    x86-64) echo qemu-user ;;
    windows) echo g++-mingw-w64-x86-64-posix wine wine64 iproute2 ;;
    web) echo node-typescript ;;
    browser) echo chromium iproute2 ;;
    lint) echo git shellcheck clang-19 clang-format-19 clang-tidy-19 libclang-19-dev llvm-19-dev ;;
    sanitize) echo clang-19 libclang-rt-19-dev lld-19 llvm-19 ;;
  esac
}

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so see to the equivalents of these yourself: $*" >&2
    return
  fi
  local missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq || echo "The package lists could not be updated; trying the old ones." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_python_packages() {
  local list=requirements/$1.txt installed=.venv/installed-$1.txt
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  if [[ ! -f $list ]] || cmp -s "$list" "$installed"; then
    return
  fi
  echo "Installing $list into .venv"
  .venv/bin/pip install --quiet --disable-pip-version-check -r "$list"
  cp "$list" "$installed"
}

for group in "$@"; do
  # shellcheck disable=SC2046
  install_system_packages $(system_packages "$group")
  install_python_packages "$group"
done
