# The project asks for C++17, which only the native API may raise.
add_executable(native ${CMAKE_CURRENT_LIST_DIR}/native.cc)
target_link_libraries(native PRIVATE tensorpipe_like::tensorpipe_like)

add_executable(compat ${CMAKE_CURRENT_LIST_DIR}/compat.cc)
target_link_libraries(compat PRIVATE tensorpipe_like::compat)
