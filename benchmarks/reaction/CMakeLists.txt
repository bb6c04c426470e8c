add_executable(reaction main.cc trials.cc)
tpl_target_defaults(reaction)
target_link_libraries(reaction PRIVATE tpl_programs_common)
