pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

drover_layer(base PUBLIC PkgConfig::XXHASH PRIVATE Threads::Threads)
