drover_layer(proxy PUBLIC drover_console drover_move)
