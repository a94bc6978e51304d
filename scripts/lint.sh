#!/usr/bin/env bash
# lint.sh            checks everything
# lint.sh --changed  gives clang-tidy, which is slow, only what changed since LINT_BASE
# lint.sh --format   rewrites the files instead
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH

sources() {
  git ls-files --cached --others --exclude-standard "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

# By default: what is not yet upstream. A clone with nothing of its own takes the last day's commits.
base_commit() {
  local upstream
  upstream=$(git merge-base HEAD '@{upstream}' 2>/dev/null || true)
  if [[ -n ${LINT_BASE:-} ]]; then
    echo "$LINT_BASE"
  elif [[ -n $upstream && $upstream != "$(git rev-parse HEAD)" ]]; then
    echo "$upstream"
  else
    git rev-list -1 --before="@$(($(git log -1 --format=%ct) - 86400))" HEAD
  fi
}

# A header is checked through a source file that includes it.
changed_units() {
  local base changed
  base=$(base_commit)
  changed=$({ git diff --name-only --diff-filter=d "$base" && git ls-files --others --exclude-standard; } 2>/dev/null) || base=
  if [[ -z $base ]] || grep -qx .clang-tidy <<<"$changed"; then
    sources '*.cpp'
    return
  fi
  for file in $changed; do
    case $file in
      *.cpp) echo "$file" ;;
      *.h) first_unit_including "$file" ;;
    esac
  done | sort -u
}

first_unit_including() {
  local includers unit
  includers=$(git grep --untracked -lE "#include [\"<](.*/)?${1##*/}[\">]" -- '*.cpp' '*.h' | grep -vx "$1" || true)
  unit=$(grep -m1 -x "${1%.h}.cpp" <<<"$includers" || grep -m1 '\.cpp$' <<<"$includers" || true)
  if [[ -n $unit ]]; then
    echo "$unit"
  elif [[ -n $includers ]]; then
    first_unit_including "${includers%%$'\n'*}"
  fi
}

if [[ ${1:-} == --format ]]; then
  sources '*.cpp' '*.h' '*.cu' '*.cuh' | xargs clang-format-19 -i
  ruff check --quiet --fix-only
  ruff format --quiet
  exit
fi

sources '*.cpp' '*.h' '*.cu' '*.cuh' | xargs clang-format-19 --dry-run --Werror
ruff format --check --quiet
ruff check --quiet
mypy
python scripts/check_includes.py
shellcheck .ci/run scripts/*.sh
if command -v actionlint >/dev/null; then
  actionlint
elif folder=$(python scripts/conda_forge.py actionlint actionlint) && [[ -n $folder ]]; then
  "$folder/bin/actionlint"
else
  echo "The workflow is not checked: install actionlint, or micromamba to have it fetched." >&2
fi

cmake --preset test -B build/lint -DCMAKE_CXX_COMPILER=clang++-19 -DTENON_BUILD_PYTHON=ON \
  -DTENON_BUILD_FUZZER=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON --log-level=NOTICE >/dev/null
cmake --build build/lint --target tenon_generated_sources >/dev/null
llvm_headers=-isystem$(llvm-config-19 --includedir)
clang++-19 -std=c++20 -shared -fPIC "$llvm_headers" scripts/own_code_only.cpp -o build/lint/own_code_only.so
units=$(if [[ ${1:-} == --changed ]]; then changed_units; else sources '*.cpp'; fi)
onnxruntime=$(python scripts/fetch_onnxruntime.py)
[[ -n $onnxruntime ]] || units=$(grep -v '^tests/ort/' <<<"$units" || true)
echo "clang-tidy: $(wc -w <<<"$units") files"
xargs --no-run-if-empty -n 1 -P "$(nproc)" clang-tidy-19 -p build/lint --quiet --extra-arg="$llvm_headers" \
  --extra-arg="-I$PWD/include" --extra-arg="-isystem$onnxruntime/include" \
  --load=build/lint/own_code_only.so --checks=tenon-own-code-only <<<"$units" 2>&1 |
  { grep -v ' generated\.$' || true; }
