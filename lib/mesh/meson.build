core_sources += files(
  'agreement.cpp',
  'connections.cpp',
  'driver.cpp',
  'group.cpp',
  'host/ordered_collectives.cpp',
  'mesh.cpp',
  'messenger.cpp',
)
