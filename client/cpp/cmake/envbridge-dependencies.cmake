# An engine that builds these itself has the targets already.
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf CONFIG QUIET) # from version 22, only this form brings Abseil
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
endif()
if(NOT TARGET gRPC::grpc++)
  find_package(gRPC CONFIG REQUIRED)
endif()
if(NOT TARGET ZLIB::ZLIB)
  find_package(ZLIB REQUIRED)
endif()
