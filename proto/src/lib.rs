//! Loglane's gRPC API: the .proto files and their generated code.
