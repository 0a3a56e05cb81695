pkg_check_modules(IDN REQUIRED IMPORTED_TARGET libidn)

add_library(drover_wire STATIC
  base64.c
  crypto.c
  fields.c
  md5.c
  message.c
  pairs.c
  scram.c
  startup.c
)
target_link_libraries(drover_wire PUBLIC drover_base PRIVATE OpenSSL::Crypto PkgConfig::IDN)
