# The learning itself, which knows nothing of pipes or devices.
add_library(tpl_trainer_arithmetic STATIC adam.cc data.cc network.cc)
tpl_target_defaults(tpl_trainer_arithmetic)
# Unoptimised, it would take most of the time of a debug build's tests.
target_compile_options(tpl_trainer_arithmetic PRIVATE -O2)

add_executable(trainer job.cc main.cc model.cc server.cc tensor_set.cc worker.cc)
tpl_target_defaults(trainer)
target_link_libraries(trainer PRIVATE tpl_programs_common tpl_trainer_arithmetic)
