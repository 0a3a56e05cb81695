drover_layer(wire PUBLIC drover_base PRIVATE OpenSSL::Crypto)
