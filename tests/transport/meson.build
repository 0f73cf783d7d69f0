transport_peer = executable(
  'transport-peer',
  files('peer.cpp'),
  dependencies: core,
  override_options: test_options,
)

transport_test = executable(
  'transport-test',
  files(
    'conformance_test.cpp',
    'joining_test.cpp',
    'launcher_test.cpp',
    'paths_test.cpp',
    'process_test.cpp',
    'secret_test.cpp',
    'spinning_test.cpp',
    'watch_test.cpp',
  ),
  dependencies: [testing, core, control],
  override_options: test_options,
)

foreach part : ['conformance', 'joining', 'launcher', 'paths', 'process', 'secret', 'watch']
  test(
    'transport-' + part,
    transport_test,
    args: '[@0@]'.format(part),
    depends: [transport_peer, ucx_module],
    suite: 'threaded',
    timeout: 180,
  )
endforeach

ucx_spy = shared_library(
  'ucx-spy',
  files('ucx_spy.cpp'),
  dependencies: [ucx.partial_dependency(compile_args: true), cpp.find_library('dl')],
  override_options: ['b_sanitize=none'],
)

# Apart from the rest, which must find UCX not yet loaded.
test(
  'transport-worker',
  executable(
    'worker-test',
    files('worker_test.cpp') + ucx_worker_sources,
    dependencies: [testing, control, ucx],
    link_with: ucx_spy,
    override_options: test_options,
  ),
  env: {'UCX_HANDLE_ERRORS': 'none', 'UCX_LOG_LEVEL': 'error', 'UCX_MEM_EVENTS': 'n'},
  suite: 'threaded',
)

if has_cuda
  cuda_driver = shared_library(
    'cuda-driver-stand-in',
    files('cuda_driver.cpp'),
    dependencies: [cuda_headers, dependency('threads')],
  )
  gpu_peer = executable(
    'gpu-peer',
    files('gpu_peer.cpp'),
    dependencies: [core, cuda_headers],
    link_with: cuda_driver,
    override_options: test_options,
  )
endif
