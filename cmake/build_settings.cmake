# Settings for the whole build. A parent project keeps its own.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  # Installed libraries find each other wherever the prefix is moved, and
  # dependencies outside the system's folders where they are now.
  if(NOT DEFINED CMAKE_INSTALL_RPATH)
    set(CMAKE_INSTALL_RPATH $ORIGIN)
    set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  find_program(TPL_CCACHE ccache)
  if(TPL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${TPL_CCACHE})
  endif()
endif()

if(TPL_SANITIZE)
  add_compile_options(-fsanitize=${TPL_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # That check opens a pipe, and so misfires in tests that run out of descriptors.
  add_compile_options(-fno-sanitize=vptr)
  add_link_options(-fsanitize=${TPL_SANITIZE})
endif()

if(TPL_STATIC)
  if(BUILD_SHARED_LIBS)
    message(FATAL_ERROR "TPL_STATIC and BUILD_SHARED_LIBS exclude each other")
  endif()
  add_link_options(-static-libstdc++ -static-libgcc)
endif()

find_package(Threads REQUIRED)

# What every target of this project gets.
function(tpl_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor
    $<$<BOOL:${TPL_WERROR}>:-Werror>
    # It takes the files of a unity build for headers.
    $<$<AND:$<BOOL:${CMAKE_UNITY_BUILD}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>)
endfunction()
