find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_library(LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZSTD zstd REQUIRED)

ferrule_library(codegen)
target_include_directories(ferrule_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(
  ferrule_codegen
  PUBLIC ferrule_ir ferrule_transforms ferrule_vm
  PRIVATE ${LLD_ELF} ${LLD_COMMON} LLVM ZLIB::ZLIB ${ZSTD})
