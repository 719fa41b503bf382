find_package(Boost 1.74 REQUIRED CONFIG)

ferrule_library(transforms)
target_link_libraries(ferrule_transforms PUBLIC ferrule_ir PRIVATE Boost::headers)
