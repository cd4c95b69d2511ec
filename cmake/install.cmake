install(TARGETS zkside)

# The manual is made from the program's own --help and from docs/configuration.md.
set(manual ${PROJECT_BINARY_DIR}/man)
add_custom_command(OUTPUT ${manual}/man1/zkside.1
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
  COMMAND python3 packaging/manual.py $<TARGET_FILE:zkside> docs/configuration.md ${manual}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS zkside packaging/manual.py docs/configuration.md
  COMMENT "Writing the man pages")
add_custom_target(manual ALL DEPENDS ${manual}/man1/zkside.1)
install(DIRECTORY ${manual}/ TYPE MAN)

install(FILES packaging/zkside.bash RENAME zkside
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES packaging/zkside.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
set(ZKSIDE_ZSH_DIR ${CMAKE_INSTALL_DATADIR}/zsh/site-functions CACHE STRING
    "Where zsh's completion is installed")
install(FILES packaging/zkside.zsh RENAME _zkside DESTINATION ${ZKSIDE_ZSH_DIR})
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples TYPE DOC PATTERN demo EXCLUDE)
# Only a package manager can put it in /etc without overwriting someone's settings.
install(FILES packaging/zkside.yaml DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

set(ZKSIDE_UNIT_DIR lib/systemd/system CACHE STRING "Where systemd units are installed")
install(FILES systemd/zkside.sysusers RENAME zkside.conf DESTINATION lib/sysusers.d)
# The unit names the program by its path, which "cmake --install --prefix" may still change.
install(CODE "
  set(program \"${CMAKE_INSTALL_BINDIR}/zkside\")
  cmake_path(ABSOLUTE_PATH program BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
  file(READ \"${PROJECT_SOURCE_DIR}/systemd/zkside.service\" unit)
  string(REPLACE /usr/bin/zkside \"\${program}\" unit \"\${unit}\")
  file(REMOVE \"${PROJECT_BINARY_DIR}/zkside.service\")
  file(WRITE \"${PROJECT_BINARY_DIR}/zkside.service\" \"\${unit}\")")
install(FILES ${PROJECT_BINARY_DIR}/zkside.service systemd/zkside.socket systemd/zkside-dns.socket
        DESTINATION ${ZKSIDE_UNIT_DIR})
