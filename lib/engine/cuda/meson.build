# The module's parts lie with their kinds. Tests link the host's half to a stand-in for CUDA too.
cuda_backend = static_library(
  'cuda-backend',
  files(
    '../../mesh/nccl/communicators.cpp',
    '../../mesh/nccl/library.cpp',
    '../../mesh/nccl/nccl_collectives.cpp',
    '../../device/cuda/context.cpp',
    '../../device/cuda/cuda_device.cpp',
    '../../device/cuda/memory.cpp',
    '../../device/cuda/timeline.cpp',
    '../../device/cuda/watcher.cpp',
    '../../transport/cuda/device_transport.cpp',
    'module.cpp',
  ),
  dependencies: [foundation, cuda_headers],
)
cuda_backend_kernels = files('../../device/cuda/kernels.cu')

# A fused multiply and add would not give the CPU's bits.
cuda_backend_objects = compile_kernels.process(cuda_backend_kernels, extra_args: '-fmad=false')

# backend.cpp knows this folder's place in the build tree. The run path is for finding NCCL.
cuda_module = shared_module(
  'headrace-cuda',
  cuda_backend_objects,
  link_whole: cuda_backend,
  dependencies: [core, cuda_runtime],
  link_args: export_arguments,
  link_depends: export_map,
  build_rpath: ':'.join(cuda_folders),
  install_rpath: ':'.join(cuda_folders),
  install: true,
)
