drover_layer(monitor PUBLIC drover_backend)
