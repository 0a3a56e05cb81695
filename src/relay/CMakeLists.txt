drover_layer(relay PUBLIC drover_session)
