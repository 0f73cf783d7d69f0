control = declare_dependency(
  link_with: static_library(
    'control',
    files(
      'connection.cpp',
      'listener.cpp',
      'handshake.cpp',
      'key.cpp',
      'notice.cpp',
      'rendezvous.cpp',
      'watch.cpp',
    ),
    dependencies: [transport_parts, wire, dependency('libsodium', include_type: 'system')],
  ),
  dependencies: [transport_parts, wire],
)
