flatbuffers = dependency('flatbuffers', include_type: 'system').partial_dependency(
  compile_args: true,
  includes: true,
)
flatc = find_program('flatc')

# NAME.fbs becomes "wire/NAME_generated.h".
wire_schemas = [
  'agreement',
  'bundle',
  'control',
  'envelope',
  'estimates',
  'manifest',
  'sums',
  'timing',
]

wire_headers = []
foreach name : wire_schemas
  wire_headers += custom_target(
    input: name + '.fbs',
    output: name + '_generated.h',
    command: [flatc, '--cpp', '--scoped-enums', '-o', '@OUTDIR@', '@INPUT@'],
  )
endforeach

wire = declare_dependency(sources: wire_headers, dependencies: flatbuffers)
core_dependencies += wire
core_sources += files(
  'agreement.cpp',
  'bundle.cpp',
  'estimates.cpp',
  'manifest.cpp',
  'memory_sources.cpp',
  'sums.cpp',
  'timing.cpp',
)
