python = find_program('python3')

command_environment = {
  'BUILD': meson.project_build_root(),
  'FINE_TUNE_SAMPLE': fine_tune_sample.full_path(),
  'HEADRACE': command.full_path(),
  'HEADRACE_CACHE': meson.current_build_dir() / 'cache',
  'MLP_BENCHMARK': mlp_benchmark.full_path(),
  'OWN_STAGE_SAMPLE': own_stage_sample.full_path(),
  'PYTHONDONTWRITEBYTECODE': '1',
  'SANITIZER': get_option('b_sanitize'),
  'TRAIN_GPT2_SAMPLE': train_gpt2_sample.full_path(),
}

command_tests = {
  'bad-input': ['-m', 'unittest', 'test_bad_input'],
  'divergence': ['-m', 'unittest', 'test_divergence'],
  'elastic': ['-m', 'unittest', 'test_elastic'],
  'families': ['-m', 'unittest', '-v', 'test_families'],
  'fine-tuning': ['-m', 'unittest', 'test_fine_tuning'],
  'fitting': ['-m', 'unittest', 'test_fitting'],
  'generate': ['-m', 'unittest', 'test_generate'],
  'hosts': ['-m', 'unittest', 'test_hosts'],
  'hub': ['-m', 'unittest', '-v', 'test_hub'],
  'launch': ['-m', 'unittest', 'test_launch'],
  'monitors': ['-m', 'unittest', '-v', 'test_monitors'],
  'output': ['-m', 'unittest', 'test_output'],
  'plan': ['-m', 'unittest', 'test_plan'],
  'quantized': ['-m', 'unittest', '-v', 'test_quantized'],
  'rebalance': ['-m', 'unittest', 'test_rebalance'],
  'recovery': ['-m', 'unittest', 'test_recovery'],
  'reference': ['-m', 'unittest', 'test_reference'],
  'report': ['-m', 'unittest', 'discover', '-p', 'test_report*.py'],
  'resume': ['-m', 'unittest', 'test_resume'],
  'samples': ['-m', 'unittest', 'test_samples'],
  'settings': ['-m', 'unittest', 'test_settings'],
  # It runs itself, so that it can tell Meson when it is skipped.
  'shakespeare': ['test_shakespeare.py'],
  'smol': ['-m', 'unittest', '-v', 'test_smol'],
  'training': ['-m', 'unittest', 'test_training'],
  'tutorial': ['-m', 'unittest', '-v', 'test_tutorial'],
  'zero': ['-m', 'unittest', 'test_zero'],
}

# These start many jobs, on paths that the others take too. Under a sanitizer they take minutes.
command_sweeps = [
  'elastic',
  'families',
  'fitting',
  'hub',
  'launch',
  'monitors',
  'quantized',
  'rebalance',
  'recovery',
  'reference',
  'report',
  'resume',
  'settings',
  'smol',
  'tutorial',
  'zero',
]

foreach name, arguments : command_tests
  test(
    'command-' + name,
    python,
    args: arguments,
    depends: runnable,
    env: command_environment,
    workdir: meson.current_source_dir(),
    suite: name in command_sweeps ? ['command', 'sweeps'] : 'command',
    timeout: 600,
  )
endforeach

test(
  'command-interrupts',
  python,
  args: [files('../../bindings/together/interrupt.py'), '--headrace', command, '--', own_stage_sample],
  depends: runnable,
  suite: ['command', 'sweeps'],
  timeout: 600,
)
