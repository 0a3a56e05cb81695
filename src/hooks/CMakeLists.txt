drover_layer(hooks PUBLIC drover_relay)
