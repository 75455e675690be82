include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/clviz)
install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS clviz EXPORT clvizTargets)
install(EXPORT clvizTargets NAMESPACE clviz:: DESTINATION ${package_dir})
write_basic_package_version_file(clvizConfigVersion.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES cmake/clvizConfig.cmake cmake/clvizVulkan.cmake ${PROJECT_BINARY_DIR}/clvizConfigVersion.cmake DESTINATION ${package_dir})

# Relative to the file itself, so that an unpacked archive works anywhere.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE pc_dl)
configure_file(cmake/clviz.pc.in clviz.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/clviz.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME clviz-${PROJECT_VERSION})
  include(CPack)
endif()
