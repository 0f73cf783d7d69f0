generate_sources = files('generate.cpp', 'transcriber.cpp')
