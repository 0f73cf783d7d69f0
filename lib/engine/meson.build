core_sources += files(
  'backend.cpp',
  'broadcast.cpp',
  'checkpointer.cpp',
  'counters.cpp',
  'engine.cpp',
  'fate.cpp',
  'fetch.cpp',
  'planning.cpp',
  'queue.cpp',
  'saved_buffers.cpp',
  'world.cpp',
)
