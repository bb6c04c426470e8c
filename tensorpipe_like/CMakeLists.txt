add_library(tensorpipe_like
  tensor/device.cc
  tensor/dtype.cc
  tensor/tensor_view.cc
)
add_library(tensorpipe_like::tensorpipe_like ALIAS tensorpipe_like)
tpl_target_defaults(tensorpipe_like)
target_link_libraries(tensorpipe_like PUBLIC ${TPL_ABSEIL} Threads::Threads PRIVATE tpl_libuv ${CMAKE_DL_LIBS})
