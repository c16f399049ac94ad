//! Loglane's gRPC API: the .proto files, their generated code, and how an error travels in a status.

mod codec;
mod error;

/// The package `loglane.v1`. The answers of the admin service implement [`serde::Serialize`].
#[allow(clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("loglane.v1");
    tonic::include_proto!("servers/loglane.v1");
}

/// The encoded `FileDescriptorSet`, with comments, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The size of the largest message that a node takes.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The metadata in which a call names its client, for quotas.
pub const CLIENT_ID_HEADER: &str = "loglane-client-id";
