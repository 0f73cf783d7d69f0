# scripts/fuzz builds the fuzzer itself, with Clang. Here, entry.cpp is only kept compiling.
test(
  'fuzz-seeds',
  executable(
    'fuzz-seeds-test',
    files(
      'entry.cpp',
      'file_targets.cpp',
      'manifest_targets.cpp',
      'message_targets.cpp',
      'rendezvous_targets.cpp',
      'replay_test.cpp',
    ),
    ucx_envelope_sources,
    dependencies: [testing, core, control, layers],
    override_options: test_options,
  ),
  workdir: meson.current_source_dir(),
)
