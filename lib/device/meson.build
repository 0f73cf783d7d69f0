core_sources += files('memory_requests.cpp', 'offloader.cpp', 'stored_tensor.cpp')

core_dependencies += declare_dependency(
  link_with: static_library(
    'cpu-device',
    files('cpu/cpu_device.cpp', 'cpu/kernels.cpp'),
    dependencies: foundation,
    # The loops are left to the vectorizer, which needs both of these.
    cpp_args: '-fno-trapping-math',
    # Clang refuses to clone a function that an earlier file of the same unit has called.
    override_options: ['optimization=3', 'unity=off'],
  ),
)
