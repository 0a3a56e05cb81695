drover_layer(console PUBLIC drover_admin)
