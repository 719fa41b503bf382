cmake_minimum_required(VERSION 3.25)
project(ferrule LANGUAGES C CXX)

option(FERRULE_BUILD_TESTS "Build the GoogleTest suite" OFF)
option(FERRULE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra $<$<BOOL:${FERRULE_WERROR}>:-Werror>)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(fmt 9 REQUIRED)
find_package(Threads REQUIRED)

# Makes the static library ferrule_<folder> of every source in the current folder. Its headers are
# reached through a link in an include directory of its own, so a folder that does not link the
# library cannot include them either.
function(ferrule_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(ferrule_${folder} STATIC ${sources})
  set(include_dir ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${include_dir})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_dir}/${folder} SYMBOLIC)
  target_include_directories(ferrule_${folder} PUBLIC ${include_dir})
endfunction()

add_subdirectory(ir)
add_subdirectory(vm)
add_subdirectory(transforms)
add_subdirectory(codegen)
if(SKBUILD)
  add_subdirectory(python)
endif()
if(FERRULE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
