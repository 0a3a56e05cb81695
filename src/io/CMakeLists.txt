drover_layer(io PUBLIC drover_base drover_wire OpenSSL::SSL PkgConfig::EVENT Threads::Threads)
