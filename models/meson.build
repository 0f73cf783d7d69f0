highway = dependency('libhwy', include_type: 'system')

# Older x86 sets would only lengthen the build, newer ones add nothing for fp32, and the kernels keep
# vectors in arrays, which scalable vectors do not allow.
highway_arguments = '-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1)|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)'

# So that a device that lacks a pointwise operation does not compile.
complete_switches = '-Werror=switch'

# Unoptimized, each vector operation is a call, and a sanitizer's build would crawl.
vector_kernels = static_library(
  'vector-kernels',
  'kernels/cpu/simd/kernels.cpp',
  cpp_args: highway_arguments,
  dependencies: [foundation, highway],
  override_options: ['optimization=2'],
)

# All that needs no engine, apart so that tests can reach it.
layers = declare_dependency(
  link_with: static_library(
    'layers',
    files(
      'data/dataset.cpp',
      'data/formats.cpp',
      'data/glimpse.cpp',
      'data/json_lines.cpp',
      'data/lines.cpp',
      'data/llm_c.cpp',
      'data/megatron.cpp',
      'data/npy.cpp',
      'data/record_file.cpp',
      'data/record_index.cpp',
      'data/table.cpp',
      'data/token_file.cpp',
      'data/tokenized_records.cpp',
      'data/watched_file.cpp',
      'families/families.cpp',
      'families/gpt2.cpp',
      'families/llama.cpp',
      'families/rope.cpp',
      'graph/blocked_loss.cpp',
      'graph/description.cpp',
      'graph/fusion.cpp',
      'graph/initialise.cpp',
      'graph/layer.cpp',
      'graph/lora.cpp',
      'graph/plan.cpp',
      'graph/quantization.cpp',
      'graph/spec.cpp',
      'hugging_face/companions.cpp',
      'hugging_face/config.cpp',
      'hugging_face/first_values.cpp',
      'hugging_face/folder.cpp',
      'hugging_face/open.cpp',
      'hugging_face/peft.cpp',
      'hugging_face/shard_writer.cpp',
      'hugging_face/weights.cpp',
      'kernels/cpu/attention.cpp',
      'kernels/cpu/backend.cpp',
      'kernels/cpu/bf16.cpp',
      'kernels/cpu/epilogue.cpp',
      'kernels/cpu/footprint.cpp',
      'kernels/cpu/kernels.cpp',
      'kernels/cpu/loss.cpp',
      'kernels/cpu/products.cpp',
      'kernels/cpu/quantize.cpp',
      'kernels/devices.cpp',
      'kernels/gpu_footprint.cpp',
      'runtime/layer_bytes.cpp',
      'runtime/measure.cpp',
      'runtime/sampling.cpp',
    ),
    cpp_args: [highway_arguments, complete_switches],
    link_with: vector_kernels,
    dependencies: [foundation, highway, json],
  ),
  compile_args: highway_arguments,
  dependencies: [foundation, highway],
)

libheadrace_models = shared_library(
  'headrace-models',
  files(
    'api/compose_api.cpp',
    'api/dataset_api.cpp',
    'api/generator_api.cpp',
    'api/model_api.cpp',
    'hugging_face/save.cpp',
    'runtime/generator.cpp',
    'runtime/inputs.cpp',
    'runtime/runner.cpp',
    'runtime/served_data.cpp',
    'runtime/setup.cpp',
    'runtime/shared_folder.cpp',
  ),
  dependencies: [headrace, json, layers],
  link_args: export_arguments,
  link_depends: export_map,
  version: meson.project_version(),
  soversion: '0',
  install: true,
  install_rpath: '$ORIGIN',
)

headrace_models = declare_dependency(link_with: libheadrace_models, dependencies: headrace)

if has_cuda
  subdir('kernels/cuda')
endif
