core_sources += files(
  'agreement.cpp',
  'connections.cpp',
  'driver.cpp',
  'group.cpp',
  'host/between_runs.cpp',
  'host/host_collective.cpp',
  'host/item_collectives.cpp',
  'host/ordered_collectives.cpp',
  'host/reduction.cpp',
  'mesh.cpp',
  'messenger.cpp',
)
