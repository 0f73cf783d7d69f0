resume_sources = files(
  'carry_over.cpp',
  'entries.cpp',
  'first_blob.cpp',
  'history.cpp',
  'identity.cpp',
  'record.cpp',
  'settings.cpp',
)
