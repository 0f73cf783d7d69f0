# What the library and its UCX module both need.
transport_parts = declare_dependency(
  link_with: static_library(
    'transport-parts',
    files(
      'activity.cpp',
      'address.cpp',
      'control/socket.cpp',
      'delivery.cpp',
      'paths.cpp',
      'rank_info.cpp',
      'system.cpp',
    ),
    dependencies: foundation,
  ),
  dependencies: foundation,
)

subdir('control')
subdir('ucx')

core_dependencies += transport_parts
core_sources += files(
  'join.cpp',
  'launcher.cpp',
  'lineage.cpp',
  'local/local_transport.cpp',
  'secret.cpp',
  'ucx_loader.cpp',
)
