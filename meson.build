project(
  'headrace',
  'c',
  'cpp',
  version: '0.2.0',
  meson_version: '>= 0.61',
  default_options: [
    'buildtype=release',
    'optimization=2',
    'c_std=c99',
    'cpp_std=c++20',
    'warning_level=3',
    # Most of a file's compile time goes to headers and templates that its neighbours need too.
    # Units of this size are few, yet quick to compile again after an edit.
    'unity=on',
    'unity_size=8',
  ],
)

cpp = meson.get_compiler('cpp')

add_project_arguments(
  cpp.get_supported_arguments(
    '-Wshadow',
    '-Wno-missing-field-initializers',
    '-Wno-missing-designated-field-initializers',
    # The compiler may fuse a loop's body and not its tail, which would make bits depend on offsets.
    '-ffp-contract=off',
    '-fno-math-errno',
    '-fno-semantic-interposition',
  ),
  '-DHEADRACE_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp',
)

# GCC takes the files of a unit for headers, which should have no unnamed namespace.
if get_option('unity') == 'on'
  add_project_arguments(cpp.get_supported_arguments('-Wno-subobject-linkage'), language: 'cpp')
endif

# GCC spends a tenth of a unit's time on collecting garbage, unless it may keep half a gigabyte.
if cpp.get_id() == 'gcc'
  add_project_arguments('--param=ggc-min-heapsize=500000', language: 'cpp')
endif

# GCC defines these by itself, and Clang only from version 22.
foreach sanitizer : ['address', 'thread']
  if cpp.get_id() == 'clang' and get_option('b_sanitize').contains(sanitizer)
    add_project_arguments('-D__SANITIZE_@0@__'.format(sanitizer.to_upper()), language: 'cpp')
  endif
endforeach

fmt_headers = dependency('fmt', include_type: 'system').partial_dependency(compile_args: true, includes: true)
threads = dependency('threads')
json = dependency('nlohmann_json', include_type: 'system')
cpp.has_header('dlpack/dlpack.h', required: true)

public_include = include_directories('include')
private_include = include_directories('.', 'lib')

# Link every shared object with these, so that it exports only headrace_* symbols.
export_map = meson.current_source_dir() / 'capi' / 'exports.map'
export_arguments = ['-Wl,--version-script=' + export_map]

subdir('include')
subdir('lib')
subdir('capi')
subdir('models')
subdir('cli')
subdir('packaging')

if meson.is_subproject()
  subdir_done()
endif

subdir('samples')
subdir('bench')

# The library loads its modules by itself, so nothing else depends on them.
cpu_command = [command, ucx_module]
alias_target('cpu-command', cpu_command)

# All that a user runs.
runnable = cpu_command + [train_gpt2_sample, fine_tune_sample, own_stage_sample, benchmarks]
if has_cuda
  runnable += [cuda_module, models_cuda_module]
endif
alias_target('runnable', runnable)

if get_option('tests')
  subdir('tests')
endif
