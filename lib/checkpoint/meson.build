cpp.has_header('xxhash.h', required: true)

core_sources += files(
  'background_save.cpp',
  'checksum.cpp',
  'folder.cpp',
  'ratings.cpp',
  'reader.cpp',
  'snapshot.cpp',
)
