drover_layer(parse PUBLIC drover_base)
target_compile_definitions(drover_parse PRIVATE HASH_NONFATAL_OOM=1) # uthash would exit
