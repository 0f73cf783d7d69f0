# scripts/fuzz builds the fuzzer itself, with Clang. Here, entry.cpp is only kept compiling.
test(
  'fuzz-seeds',
  executable(
    'fuzz-seeds-test',
    files(
      'entry.cpp',
      'file_targets.cpp',
      'job_targets.cpp',
      'manifest_targets.cpp',
      'message_targets.cpp',
      'model_targets.cpp',
      'rendezvous_targets.cpp',
      'replay_test.cpp',
      'report_targets.cpp',
    ),
    files('../../cli/train/record.cpp'),
    ucx_envelope_sources,
    dependencies: [testing, core, control, layers, json],
    override_options: test_options,
  ),
  workdir: meson.current_source_dir(),
)

test(
  'fuzz-records-seeds',
  find_program('python3'),
  args: ['-B', '-m', 'unittest', 'test_records_seeds'],
  env: {'PYTHONPATH': meson.project_source_root() / 'cli' / 'hub'},
  workdir: meson.current_source_dir(),
)
