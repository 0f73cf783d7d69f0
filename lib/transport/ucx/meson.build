ucx = dependency('ucx', version: '>= 1.12', include_type: 'system')

# Tests compile these too, since the module exports none of them.
ucx_envelope_sources = files('envelope.cpp')
ucx_worker_sources = files(
  'context.cpp',
  'exit.cpp',
  'registry.cpp',
  'shared_memory.cpp',
  'sockets.cpp',
  'worker.cpp',
)

# ucx_loader.cpp knows this folder's place in the build tree.
ucx_module = shared_module(
  'headrace-ucx',
  files('alarm.cpp', 'exchange.cpp', 'module.cpp', 'ucx_transport.cpp'),
  ucx_envelope_sources,
  ucx_worker_sources,
  dependencies: [control, ucx],
  link_args: export_arguments,
  link_depends: export_map,
  install: true,
)
