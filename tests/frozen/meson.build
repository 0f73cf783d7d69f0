# It sees only the headers of its own release, and is linked to today's libraries.
test(
  'frozen-client',
  executable(
    'client-0.1',
    files(
      '0.1/client/configs.c',
      '0.1/client/host.c',
      '0.1/client/jobs.c',
      '0.1/client/main.c',
      '0.1/client/models.c',
      '0.1/client/network.c',
      '0.1/client/plans.c',
      '0.1/client/window.c',
    ),
    include_directories: include_directories('0.1/include'),
    link_with: [libheadrace, libheadrace_models],
    dependencies: [threads, meson.get_compiler('c').find_library('m')],
    override_options: test_options,
  ),
  workdir: meson.current_source_dir() / '0.1' / 'files',
  suite: ['frozen', 'threaded'],
  timeout: 120,
)

# Resuming changes its files, so test_job.py runs it in a copy of them.
client_0_2 = executable(
  'client-0.2',
  files('0.2/client/configs.c', '0.2/client/jobs.c', '0.2/client/main.c'),
  include_directories: include_directories('0.2/include'),
  link_with: libheadrace,
  dependencies: [threads, meson.get_compiler('c').find_library('m')],
  override_options: test_options,
)

test(
  'frozen-job',
  python,
  args: ['-B', files('test_job.py')],
  depends: runnable + [client_0_2],
  env: {'HEADRACE': command.full_path(), 'HEADRACE_CLIENT_0_2': client_0_2.full_path()},
  suite: ['frozen', 'sweeps'],
  timeout: 120,
)

test(
  'frozen-abi',
  python,
  args: ['-B', files('test_abi.py')],
  suite: ['frozen', 'repository'],
  timeout: 120,
)
