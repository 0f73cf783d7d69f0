foundation_sources += files(
  'directory.cpp',
  'error.cpp',
  'exact_sum.cpp',
  'file.cpp',
  'growing_file.cpp',
  'module.cpp',
  'open_files.cpp',
  'task.cpp',
  'thread_pool.cpp',
)

subdir('cuda')
