drover_layer(login PUBLIC drover_hooks)
