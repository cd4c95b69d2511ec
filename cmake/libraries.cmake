find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

pkg_check_modules(cjson REQUIRED IMPORTED_TARGET libcjson)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(ldns REQUIRED IMPORTED_TARGET ldns)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(openssl REQUIRED IMPORTED_TARGET openssl)
pkg_check_modules(sasl REQUIRED IMPORTED_TARGET libsasl2)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(uuid REQUIRED IMPORTED_TARGET uuid)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

# The code is written to Debian 12's GLib, so a newer one must not warn of what it has replaced.
pkg_check_modules(glib REQUIRED IMPORTED_TARGET glib-2.0>=2.74)
add_compile_definitions(GLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_74
                        GLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_74)

# CMake reads this one's -isystem differently on its second run, which would rebuild half the
# program. The headers are in /usr/include too.
pkg_check_modules(kerberos REQUIRED IMPORTED_TARGET krb5 krb5-gssapi)
set_target_properties(PkgConfig::kerberos PROPERTIES
  INTERFACE_COMPILE_OPTIONS "" INTERFACE_INCLUDE_DIRECTORIES "")

# ZooKeeper's client has no pkg-config file.
find_library(ZOOKEEPER_LIBRARY zookeeper_mt REQUIRED)
add_library(zookeeper INTERFACE)
target_link_libraries(zookeeper INTERFACE ${ZOOKEEPER_LIBRARY} Threads::Threads)
target_compile_definitions(zookeeper INTERFACE THREADED)

# Debian 13 has llhttp as a library. Debian 12 has only its C source, in the package node-llhttp.
pkg_check_modules(libllhttp IMPORTED_TARGET libllhttp)
if(libllhttp_FOUND)
  add_library(llhttp ALIAS PkgConfig::libllhttp)
else()
  find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp REQUIRED)
  find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(llhttp STATIC
    ${LLHTTP_SOURCE_DIR}/llhttp.c ${LLHTTP_SOURCE_DIR}/api.c ${LLHTTP_SOURCE_DIR}/http.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_INCLUDE_DIR})
  target_compile_options(llhttp PRIVATE -w)
endif()
