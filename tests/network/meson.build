test(
  'network-interface',
  executable(
    'network-test',
    files('limits_test.cpp', 'lobby_test.cpp', 'sharing_test.cpp'),
    dependencies: [testing, headrace, core],
    override_options: test_options,
  ),
  depends: ucx_module,
  env: {'HEADRACE_SECRET': 'a secret for the tests'},
  suite: 'threaded',
  timeout: 180,
)

failing_host = executable('failing-host', 'failing_host.c', dependencies: headrace)

foreach name : [
  'failures',
  'hosts',
  'launchers',
  'several_machines',
  'shortages',
  'strangers',
  'travel',
  'unshared',
]
  test(
    'network-' + name,
    python,
    args: ['-m', 'unittest', '-v', 'test_' + name],
    depends: [runnable, failing_host],
    env: command_environment + {
      'FAILING_HOST': failing_host.full_path(),
      'PYTHONPATH': meson.project_source_root() / 'tests' / 'command',
    },
    workdir: meson.current_source_dir(),
    suite: name == 'strangers' ? 'network' : ['network', 'sweeps'],
    timeout: 600,
  )
endforeach

# The cases that need a CUDA-aware UCX skip unless HEADRACE_TEST_PYTHON or this Python has libucx.
ucx_environment = {
  'PYTHONPATH': meson.project_source_root() / 'tests' / 'command',
  'UCX_SPY': ucx_spy.full_path(),
}
if has_cuda
  ucx_environment += {'CUDA_DRIVER': cuda_driver.full_path(), 'GPU_PEER': gpu_peer.full_path()}
endif

# Most of them count registrations, which a UCX before 1.13 cannot use.
if ucx.version().version_compare('>= 1.13')
  test(
    'network-ucx',
    python,
    args: ['-m', 'unittest', '-v', 'test_ucx'],
    depends: [runnable, ucx_spy, has_cuda ? gpu_peer : []],
    env: command_environment + ucx_environment,
    workdir: meson.current_source_dir(),
    suite: ['network', 'sweeps'],
    timeout: 600,
  )
endif
