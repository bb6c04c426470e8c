# Fails if any source of the library but DeviceGuard names a call that changes
# the current context. Run it with cmake -DROOT=SOURCE_FOLDER -P.
set(switching_call
    "Ctx(PushCurrent|PopCurrent|SetCurrent|Create|Destroy)|cudaSetDevice")

set(files_that_switch)
foreach(folder tensorpipe_like transports channels)
  file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/${folder}/*)
  foreach(source IN LISTS sources)
    file(STRINGS ${ROOT}/${source} lines REGEX "${switching_call}")
    # The list of the functions to load calls none of them.
    string(REGEX REPLACE " F\\([A-Za-z]+\\)" "" lines "${lines}")
    if(lines MATCHES "${switching_call}")
      list(APPEND files_that_switch ${source})
    endif()
  endforeach()
endforeach()

if(NOT files_that_switch STREQUAL "tensorpipe_like/cuda/device_guard.h")
  message(FATAL_ERROR "Only DeviceGuard may change the current context, "
                      "but these files do: ${files_that_switch}")
endif()
