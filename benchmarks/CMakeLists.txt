add_subdirectory(crowd)
add_subdirectory(encryption)
add_subdirectory(reaction)
add_subdirectory(yardstick)
