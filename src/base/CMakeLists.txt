pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(drover_base STATIC buffer.c log.c log_line.c log_output.c log_repeats.c)
target_link_libraries(drover_base PRIVATE PkgConfig::XXHASH Threads::Threads)
