modules_on_stand_in = [cuda_module_on_stand_in, models_cuda_module_on_stand_in]
preloaded = []
foreach module : modules_on_stand_in
  preloaded += module.full_path()
endforeach

test(
  'cuda-command',
  python,
  args: ['-m', 'unittest', 'test_on_gpu', 'test_path'],
  depends: [runnable, modules_on_stand_in],
  env: command_environment + {
    'LD_PRELOAD': ':'.join(preloaded),
    'PYTHONPATH': [
      meson.project_source_root() / 'bench/gpu',
      meson.project_source_root() / 'tests/command',
    ],
  },
  workdir: meson.current_source_dir(),
  suite: 'cuda',
  timeout: 600,
)

test(
  'cuda-bundle',
  python,
  args: ['-m', 'unittest', 'test_bundle_steps', 'test_bundle_filters', 'test_bundle_verdicts'],
  depends: [cuda_engine_test, cuda_layers_test],
  env: {
    'CUDA_ENGINE_TEST': cuda_engine_test.full_path(),
    'CUDA_LAYERS_TEST': cuda_layers_test.full_path(),
    'PYTHONDONTWRITEBYTECODE': '1',
    'PYTHONPATH': [
      meson.project_source_root() / 'bench',
      meson.project_source_root() / 'bench/gpu',
      meson.project_source_root() / 'scripts',
    ],
  },
  workdir: meson.current_source_dir(),
  suite: 'cuda',
  timeout: 300,
)

# For `scripts/gpu-check --rehearse`.
executable(
  'gpu-update-on-stand-in',
  compile_kernels_for_stand_in.process(cuda_backend_kernels),
  dependencies: [gpu_update_host, stand_in],
  build_by_default: false,
)

test(
  'cuda-python-host',
  python,
  args: ['-m', 'unittest', 'test_python_host'],
  depends: [libheadrace, cuda_module_on_stand_in],
  env: {
    'HEADRACE_PREFIX': meson.project_build_root(),
    'HEADRACE_STAND_IN_MEMORY': '67108864',
    'LD_PRELOAD': on_stand_in['LD_PRELOAD'],
    'PYTHONDONTWRITEBYTECODE': '1',
    'PYTHONPATH': meson.project_source_root() / 'bindings/python/src',
  },
  workdir: meson.current_source_dir(),
  suite: 'cuda',
)
