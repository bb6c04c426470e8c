# Installs the pkg-config files. Only one kind of library is installed, so a
# static one names all that it needs whether or not --static is asked for.
block()
  # Paths start from the file's own, so that the prefix can be moved.
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
    BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE to_prefix)
  set(prefix "\${prefix}")
  cmake_path(APPEND prefix ${CMAKE_INSTALL_LIBDIR} OUTPUT_VARIABLE libdir)
  cmake_path(APPEND prefix ${CMAKE_INSTALL_INCLUDEDIR} OUTPUT_VARIABLE includedir)
  cmake_path(APPEND prefix ${TPL_COMPAT_INCLUDEDIR} OUTPUT_VARIABLE compat_includedir)

  list(TRANSFORM TPL_ABSEIL_PARTS PREPEND absl_ OUTPUT_VARIABLE requires)
  if(absl_VERSION)
    list(TRANSFORM requires APPEND " = ${absl_VERSION}")
  endif()
  set(system_libs -pthread)
  set(compat_requires "")
  if(NOT BUILD_SHARED_LIBS)
    list(APPEND requires "libssl >= 3.0" "libcrypto >= 3.0")
    string(APPEND system_libs " -ldl")
    set(compat_requires "tensorpipe_like = ${PROJECT_VERSION}")
  endif()
  if(TPL_USERS_LINK_LIBUV)
    list(APPEND requires libuv)
  endif()
  list(JOIN requires ", " requires)

  foreach(name tensorpipe_like tensorpipe_like-compat)
    set(file ${PROJECT_BINARY_DIR}/install/${name}.pc)
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${name}.pc.in ${file} @ONLY)
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endforeach()
endblock()
