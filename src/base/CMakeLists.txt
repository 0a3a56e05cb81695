drover_layer(base PUBLIC PkgConfig::DROVER_ENGINE PRIVATE Threads::Threads)
