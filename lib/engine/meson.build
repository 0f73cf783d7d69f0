core_sources += files(
  'backend.cpp',
  'checkpointer.cpp',
  'counters.cpp',
  'engine.cpp',
  'fate.cpp',
  'fetch.cpp',
  'planning.cpp',
  'queue.cpp',
  'saved_buffers.cpp',
  'trial.cpp',
  'world.cpp',
)
