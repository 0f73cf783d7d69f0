# shellcheck shell=bash
# The steps `address` and `threads`.

address_tests=(--no-suite repository --no-suite installed --no-suite sweeps --no-suite cuda)
threads_tests=(--suite threaded --no-suite arithmetic --no-suite cuda)

# The sanitizers guess the size of a late-loaded library's thread-local storage, as UCX's is, and
# now and then die of a wrong guess.
unknown_thread_storage=intercept_tls_get_addr=0

# Builds only what some tests need: build_sanitized FOLDER SANITIZERS SELECTION…
# Clang instruments in half of GCC's time. Optimizing would cost more than the tests would save.
build_sanitized() {
  CC=clang-19 CXX=clang++-19 CC_LD=lld CXX_LD=lld configure "$1" "${whole_targets[@]:?}" \
    -Db_sanitize="$2" -Db_lundef=false -Doptimization=0 -Dcuda=disabled -Dc_args=-g1 \
    '-Dcpp_args=-g1 -w -fsanitize-address-use-after-return=never' &&
    meson test -C "$1" --wrapper true --quiet "${@:3}" | sed '/^Ok:/,$d'
}

# Usage: test_sanitized FOLDER SELECTION…
test_sanitized() {
  # Sanitizers cannot place their shadow memory where many bits of an address are randomized.
  local fixed_addresses=(setarch -R)
  setarch -R true 2>/dev/null || fixed_addresses=()
  "${fixed_addresses[@]}" meson test -C "$1" --no-rebuild --print-errorlogs \
    --timeout-multiplier 5 "${@:2}"
}

prepare_address() { build_sanitized build-address address,undefined "${address_tests[@]}"; }

step_address() {
  await prepare_address &&
    ASAN_OPTIONS=$unknown_thread_storage:malloc_context_size=8 \
      LSAN_OPTIONS=suppressions=$PWD/.ci/leak-suppressions:print_suppressions=0 \
      UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
      test_sanitized build-address "${address_tests[@]}"
}

prepare_threads() { build_sanitized build-threads thread "${threads_tests[@]}"; }

step_threads() {
  await prepare_threads &&
    TSAN_OPTIONS=$unknown_thread_storage:halt_on_error=1:suppressions=$PWD/.ci/thread-suppressions \
      test_sanitized build-threads "${threads_tests[@]}"
}
