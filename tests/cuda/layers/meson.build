stand_in_cublas = shared_library(
  'stand-in-cublas',
  files('../stand_in/cublas.cpp'),
  include_directories: private_include,
  dependencies: stand_in_headers,
  link_with: stand_in_runtime,
  override_options: ['optimization=3'],
)

# To preload, in place of the real module.
models_cuda_module_on_stand_in = shared_library(
  'headrace-models-cuda-on-stand-in',
  compile_kernels_for_stand_in.process(models_cuda_kernels, extra_args: models_cuda_includes),
  link_whole: models_cuda_parts,
  link_with: stand_in_cublas,
  dependencies: [foundation, stand_in],
  link_args: export_arguments,
)

# Run by itself, the test looks for the real module beside it.
custom_target(
  input: models_cuda_module,
  output: 'libheadrace-models-cuda.so',
  command: ['ln', '--symbolic', '--force', '--relative', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
)

cuda_layers_test = executable(
  'cuda-layers-test',
  files(
    '../../models/job.cpp',
    'arithmetic_test.cpp',
    'jobs_test.cpp',
    'llama_arithmetic_test.cpp',
    'llama_jobs_test.cpp',
    'quantized_test.cpp',
  ),
  link_with: model_checks,
  dependencies: [testing, layers, headrace_models],
  override_options: test_options,
)

test(
  'cuda-layers',
  cuda_layers_test,
  depends: [cuda_module_on_stand_in, models_cuda_module_on_stand_in],
  env: {
    'LD_PRELOAD': ':'.join(on_stand_in['LD_PRELOAD'], models_cuda_module_on_stand_in.full_path()),
  },
  suite: 'cuda',
  timeout: 300,
)
