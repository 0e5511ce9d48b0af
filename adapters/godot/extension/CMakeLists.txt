# The GDExtension that plays a shipped monster in Godot 4. Install it with a project as the prefix.
cmake_minimum_required(VERSION 3.16)
project(tiltyard_godot LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The engine writes the header of its own interface.
find_program(GODOT NAMES godot godot4 DOC "The editor of Godot 4")
if(NOT GODOT)
  message(FATAL_ERROR "Godot 4 is not found. Name its editor with -DGODOT=PATH.")
endif()
add_custom_command(OUTPUT gdextension_interface.h COMMAND ${GODOT} --headless --dump-gdextension-interface)

# The C interface is compiled in, so that a game ships one library.
add_subdirectory(../../cpp core)
add_library(tiltyard_godot MODULE tiltyard_godot.cpp ../../c/tiltyard.cpp gdextension_interface.h)
target_include_directories(tiltyard_godot PRIVATE ../../c ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(tiltyard_godot PRIVATE TILTYARD_BUILDING)
target_link_libraries(tiltyard_godot PRIVATE tiltyard::runtime)
set_target_properties(tiltyard_godot PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden)

install(TARGETS tiltyard_godot DESTINATION addons/tiltyard/bin)
install(FILES tiltyard.gdextension DESTINATION addons/tiltyard/bin)
