# How every target of this project is compiled. Directory scope, so that nothing leaks into a
# project that fetches this one.
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL})

add_compile_definitions(_GNU_SOURCE)
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wundef -fstack-protector-strong)
# So that droverd can put its hot functions together: see src/droverd/CMakeLists.txt.
add_compile_options(-ffunction-sections)
# Symbols are bound before the first fork, so that children share the pages that hold them. Calls
# into other libraries then need no stubs.
add_compile_options(-fno-plt)
add_link_options(LINKER:-z,relro,-z,now)

# The C library can check sizes only in optimized code. The sanitizers check more, and better alone.
if(NOT DROVER_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "_FORTIFY_SOURCE|-fsanitize")
  add_compile_options("$<$<CONFIG:Release,RelWithDebInfo,MinSizeRel>:-Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=2>")
endif()

# Invariants are asserted wherever the tests are built, whatever the build type.
if(DROVER_BUILD_TESTS)
  add_compile_options(-UNDEBUG)
endif()
if(DROVER_WERROR)
  add_compile_options(-Werror)
endif()
if(DROVER_SANITIZE)
  add_compile_options(-fsanitize=${DROVER_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DROVER_SANITIZE})
endif()

# drover_layer(NAME LINK_ARGUMENT...): every C file of this folder, as the library drover_NAME.
function(drover_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(drover_${name} STATIC ${sources})
  target_link_libraries(drover_${name} ${ARGN})
endfunction()
