include("${CMAKE_CURRENT_LIST_DIR}/envbridge-dependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/envbridge-targets.cmake")
