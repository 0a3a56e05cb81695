pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing>=2.3)

drover_layer(io PUBLIC drover_wire OpenSSL::SSL PkgConfig::EVENT Threads::Threads
             PRIVATE PkgConfig::URING)
