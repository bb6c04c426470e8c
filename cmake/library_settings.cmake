# Each minor release may change the ABI.
set(TPL_ABI_VERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# What a library that is installed gets. A shared one exports the symbols that
# cmake/TARGET.map lists. A static one can go into a shared object, which then
# exports none of its internals.
function(tpl_library_settings target)
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${TPL_ABI_VERSION}
    POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  # Or position-independent code could not inline the library's own functions.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  if(BUILD_SHARED_LIBS)
    set(map ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${target}.map)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${map})
    target_link_options(${target} PRIVATE
      LINKER:--version-script=${map} LINKER:-Bsymbolic-functions LINKER:--as-needed)
  else()
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
endfunction()
