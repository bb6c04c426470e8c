#!/usr/bin/env bash
# What the checks share. They run in the checkout's root, and keep what is worth
# keeping between runs in $work.
set -euo pipefail

root=$PWD
work=$root/build/packaging
mkdir -p "$work"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r tests/packaging/consumer "$scratch"

export CMAKE_GENERATOR=Ninja CMAKE_CXX_COMPILER_LAUNCHER=ccache
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL
# Nothing may be found but through what a check says.
unset CMAKE_PREFIX_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH

# The fastest to compile. It also leaves inline functions as symbols.
export QUICK_BUILD=(-DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=28
  -DTPL_WERROR="${TPL_WERROR:-OFF}")

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Shows a command's output only if it fails. It stays in $scratch/log.
quietly() {
  "$@" >"$scratch/log" 2>&1 || {
    tail -n 100 "$scratch/log" >&2
    fail "this failed: $*"
  }
}

# expect_match PATTERN TEXT: some line matches the extended regular expression.
expect_match() {
  grep -qE -- "$1" <<<"$2" || fail "expected '$1' in:"$'\n'"$2"
}

expect_no_match() {
  ! grep -E -- "$1" <<<"$2" >&2 || fail "the lines above should not match '$1'"
}

# dynamic_entries TAG FILE, for tags such as NEEDED and SONAME.
dynamic_entries() {
  objdump -p "$2" | awk -v tag="$1" '$1 == tag { print $2 }'
}

exported_symbols() {
  nm --dynamic --defined-only --demangle "$1" | cut -d ' ' -f 3-
}

# install_and_move BUILD PREFIX: installs elsewhere, and moves that to PREFIX.
install_and_move() {
  quietly cmake --install "$1" --prefix "$scratch/first-prefix"
  mv "$scratch/first-prefix" "$2"
  if grep -rlF -e "$root" -e "$scratch/first-prefix" "$2" \
    --include='tensorpipe_like*.cmake' --include='tensorpipe_like*.pc' >&2; then
    fail "the files above name a folder that the user does not have"
  fi
}

# run_consumers FOLDER: runs the programs that were built from consumer/.
run_consumers() {
  local native compat
  native=$(timeout 60 "$1/native") || fail "$1/native failed"
  compat=$(timeout 60 "$1/compat") || fail "$1/compat failed"
  expect_match '^step 7: 6, encrypted$' "$native"
  expect_match '^step 7: 6, as C\+\+ 201703$' "$compat"
}

# consume_with_cmake PREFIXES [CMAKE_OPTION...]: builds in $scratch/cmake.
consume_with_cmake() {
  quietly cmake -S "$scratch/consumer/installed" -B "$scratch/cmake" \
    -DCMAKE_PREFIX_PATH="$1" "${@:2}"
  quietly cmake --build "$scratch/cmake"
  run_consumers "$scratch/cmake"
}

# consume_with_pkg_config LIBDIR: builds in $scratch/pkg-config.
consume_with_pkg_config() {
  local out=$scratch/pkg-config native compat
  mkdir "$out"
  native=$(PKG_CONFIG_PATH=$1/pkgconfig pkg-config --cflags --libs tensorpipe_like)
  compat=$(PKG_CONFIG_PATH=$1/pkgconfig pkg-config --cflags --libs tensorpipe_like-compat)
  # shellcheck disable=SC2086 # They are lists of flags.
  {
    quietly g++ -std=c++20 "$scratch/consumer/native.cc" -o "$out/native" $native -Wl,-rpath,"$1"
    quietly g++ -std=c++17 "$scratch/consumer/compat.cc" -o "$out/compat" $compat -Wl,-rpath,"$1"
  }
  run_consumers "$out"
}

# Loads the native program as Python would an extension module, and runs it.
run_module() {
  local output
  output=$(timeout 60 python3 -c \
    'import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).main())' "$1") || fail "$1 failed"
  expect_match '^step 7: 6, encrypted$' "$output"
  expect_no_match '^tensorpipe_like::(Context::Create|[a-z]+::)|^tpl_' "$(exported_symbols "$1")"
}
