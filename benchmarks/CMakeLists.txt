add_subdirectory(crowd)
add_subdirectory(reaction)
add_subdirectory(yardstick)
