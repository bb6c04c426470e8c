# Fails unless each header under HEADERS compiles alone as C++17, and includes
# nothing of Abseil, of the native API or of an installed TensorPipe.
# Run it with cmake -DCOMPILER=PROGRAM -DHEADERS=FOLDER -P.
cmake_minimum_required(VERSION 3.25)

file(GLOB_RECURSE headers RELATIVE ${HEADERS} ${HEADERS}/*.h)
if(NOT tensorpipe/tensorpipe.h IN_LIST headers)
  message(FATAL_ERROR "${HEADERS} does not hold the headers")
endif()

foreach(header IN LISTS headers)
  execute_process(
    COMMAND ${COMPILER} -std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only
            -I${HEADERS} -include ${header} -MD -MF - -MT object -x c++ /dev/null
    OUTPUT_VARIABLE included COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "${HEADERS}/tensorpipe/" "own:" included "${included}")
  if(NOT included MATCHES "own:" OR included MATCHES "[^ ]*/(absl|tensorpipe|tensorpipe_like)/[^ ]*")
    message(FATAL_ERROR "${header} includes the wrong files: ${CMAKE_MATCH_0}")
  endif()
endforeach()
