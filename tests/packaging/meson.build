project('consumer', 'cpp', default_options: ['cpp_std=c++17'])
executable('consumer', 'consumer.cpp', dependencies: dependency('clviz', fallback: 'clviz'))
