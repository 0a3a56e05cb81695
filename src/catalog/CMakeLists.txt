drover_layer(catalog PUBLIC drover_backend)
