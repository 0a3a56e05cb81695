drover_layer(move PUBLIC drover_login)
