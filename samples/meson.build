train_gpt2_sample = executable(
  'train-gpt2',
  'train_gpt2.c',
  dependencies: [headrace, headrace_models],
)

fine_tune_sample = executable('fine-tune', 'fine_tune.c', dependencies: [headrace, headrace_models])

own_stage_sample = executable('own-stage', 'own_stage.c', dependencies: headrace)

line_model = files('dlopen/line.c')
dlopen_host = [
  headrace.partial_dependency(includes: true, sources: true),
  meson.get_compiler('c').find_library('dl', required: false),
]
dlopen_sample = executable('fit-line', 'dlopen/main.c', line_model, dependencies: dlopen_host)
