cmake_minimum_required(VERSION 3.25)
project(zkside VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Service discovery sidecar for Spring Cloud Zookeeper registries")

option(BUILD_TESTING "Build the unit tests" ON)
option(ZKSIDE_WERROR "Treat warnings in the source as errors" OFF)
option(ZKSIDE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(ZKSIDE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/embed.cmake)
include(cmake/libraries.cmake)
include(cmake/modules.cmake)

# Calls go one way: a module may use only those listed after USES.
zkside_module(agent/base USES PkgConfig::glib PkgConfig::cjson PkgConfig::uv PkgConfig::curl
                              PkgConfig::openssl PkgConfig::systemd PkgConfig::xxhash m)
zkside_module(agent/instance USES base PkgConfig::uuid)
zkside_module(agent/properties USES base)
zkside_module(agent/config USES instance PkgConfig::yaml)
zkside_module(agent/zk USES config zookeeper PkgConfig::sasl PkgConfig::kerberos)
zkside_module(agent/health USES config PkgConfig::openssl)
zkside_module(agent/catalog USES zk)
zkside_module(agent/coord USES zk properties)
zkside_module(agent/rules USES catalog)
zkside_module(agent/local USES rules health)
zkside_module(agent/balance USES rules health)
zkside_module(agent/daemon USES balance local coord)
zkside_module(agent/diagnosis USES daemon)
zkside_module(api/json USES instance properties)
zkside_module(api/http USES diagnosis json PkgConfig::microhttpd)
zkside_module(api/consul USES http)
zkside_module(api/dns USES daemon PkgConfig::ldns)
zkside_module(api/proxy USES http llhttp PkgConfig::nghttp2)
zkside_module(api/cli USES config json)

zkside_embed(http embedded_files.inc
  api/openapi.yaml api/ui/*.html api/ui/*.css api/ui/*.js api/ui/*.svg)

add_executable(zkside agent/main.c)
target_link_libraries(zkside PRIVATE http consul dns proxy cli strict_warnings)
include(cmake/install.cmake)

if(BUILD_TESTING)
  enable_testing()
  include(cmake/tests.cmake)
endif()
