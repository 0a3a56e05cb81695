drover_layer(cluster PUBLIC drover_ipc)
