#!/usr/bin/env bash
# Runs the fuzzers that the preset "asan" builds: fuzz.sh SECONDS [TARGET...]
# With 0 seconds, each only replays its corpus. An input that fails is left in build/fuzz/faults.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
(($# > 0)) || set -- model tensor npy csv checkpoint image run tools
folder=build/fuzz
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
[[ -d $folder/seeds ]] || python tests/fuzz/collect_seeds.py $folder/seeds

for target in "$@"; do
  mkdir -p $folder/faults "$folder/corpus/$target"
  length=(-max_total_time="$seconds")
  ((seconds > 0)) || length=(-runs=0)
  log=$folder/$target.log
  # With this many features, the entropic schedule would take most of the time.
  if ! build/asan/bin/tenon_fuzz --target="$target" "${length[@]}" -max_len=65536 -entropic=0 -timeout=60 \
    -artifact_prefix="$folder/faults/$target-" "$folder/corpus/$target" "$folder/seeds/$target" 2>"$log"; then
    tail -n 80 "$log"
    exit 1
  fi
  echo "$target: $(tail -n 1 "$log")"
done
