add_subdirectory(tpl)
