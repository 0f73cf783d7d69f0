# The tests link the kernels and the parts again, over their stand-in for CUDA.
models_cuda_kernels = files('device/kernels.cu')
models_cuda_includes = ['-I', meson.project_source_root()]

models_cuda_parts = static_library(
  'models-cuda-parts',
  files(
    'attention.cpp',
    'backend.cpp',
    'blocked_attention.cpp',
    'kernels.cpp',
    'memory.cpp',
    'products.cpp',
    'workspace.cpp',
  ),
  cpp_args: complete_switches,
  dependencies: [foundation, cuda_headers],
)

models_cuda_module = shared_library(
  'headrace-models-cuda',
  compile_kernels.process(models_cuda_kernels, extra_args: models_cuda_includes),
  link_whole: models_cuda_parts,
  dependencies: [foundation, cuda_runtime, cpp.find_library('cublas', dirs: cuda_folders)],
  link_args: export_arguments,
  link_depends: export_map,
  install: true,
  # cuBLAS is too large to link in. Look where it was, and then where toolkits usually are.
  install_rpath: ':'.join(cuda_folders + ['/usr/local/cuda/lib64']),
)
