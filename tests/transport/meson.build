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
    'process_test.cpp',
    'secret_test.cpp',
    'spinning_test.cpp',
    'watch_test.cpp',
  ),
  dependencies: [testing, core, control],
  override_options: test_options,
)

foreach part : ['conformance', 'joining', 'launcher', 'process', 'secret', 'watch']
  test(
    'transport-' + part,
    transport_test,
    args: '[@0@]'.format(part),
    depends: [transport_peer, ucx_module],
    suite: 'threaded',
    timeout: 180,
  )
endforeach

# Apart from the rest, which must find UCX not yet loaded.
test(
  'transport-worker',
  executable(
    'worker-test',
    files('worker_test.cpp') + ucx_worker_sources,
    dependencies: [testing, control, ucx],
    override_options: test_options,
  ),
  env: {'UCX_HANDLE_ERRORS': 'none', 'UCX_MEM_EVENTS': 'n', 'UCX_TLS': 'tcp'},
)
