project('clviz', 'cpp', version: '0.1.0', meson_version: '>=0.62', default_options: ['cpp_std=c++17'])

opencl = dependency('OpenCL')
fmt = dependency('fmt', version: '>=9')
system = [dependency('threads'), dependency('dl', required: false)]

clviz_dep = declare_dependency(include_directories: 'include', dependencies: [opencl, fmt] + system)
meson.override_dependency('clviz', clviz_dep)

if not meson.is_subproject()
  install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
  import('pkgconfig').generate(
    name: 'clviz',
    description: 'See, check and replay what an OpenCL program submits',
    requires: ['OpenCL', 'fmt >= 9'],
    libraries: system,
    install_dir: get_option('datadir') / 'pkgconfig',
  )
endif
