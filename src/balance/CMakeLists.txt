drover_layer(balance PUBLIC drover_relay)
