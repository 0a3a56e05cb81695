drover_layer(ipc PUBLIC drover_config drover_io)
