#!/usr/bin/env bash
# Installs what is missing for the named groups: setup.sh build test
# A group is some Debian or Ubuntu packages, and perhaps a file in requirements/ that goes into .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

# "a|b" is a package that Debian's and Ubuntu's releases name differently.
system_packages() {
  echo python3 python3-venv
  case $1 in
    build) echo g++ cmake ninja-build ccache python3-dev libhwy-dev libprotozero-dev libfmt-dev libcli11-dev \
      nlohmann-json3-dev libutfcpp-dev tao-pegtl-dev pkg-config libre2-dev libutf8proc-dev libfast-float-dev \
      libflatbuffers-dev zlib1g-dev libturbojpeg0-dev libopenjp2-7-dev libpng-dev libtiff-dev libwebp-dev ;;
    test) echo libgtest-dev 'libturbojpeg0|libturbojpeg' 'libpng16-16t64|libpng16-16' libwebp7 'libtiff6|libtiff5' \
      libopenjp2-7 ;;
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

is_installed() {
  for package in ${1//|/ }; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) != *"ok installed" ]] || return 0
  done
  return 1
}

# If apt has none of them, the last, of which it will then complain.
first_available() {
  for package in ${1//|/ }; do
    [[ $(LC_ALL=C apt-cache policy "$package") != *"Candidate: "[0-9]* ]] || break
  done
  echo "$package"
}

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so see to the equivalents of these yourself: $*" >&2
    return
  fi
  local missing=() chosen=() as_root=()
  for names in "$@"; do
    is_installed "$names" || missing+=("$names")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq || echo "The package lists could not be updated; trying the old ones." >&2
  for names in "${missing[@]}"; do
    chosen+=("$(first_available "$names")")
  done
  echo "Installing ${chosen[*]}"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${chosen[@]}" >/dev/null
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
