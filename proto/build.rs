//! Generates the code for every file in `loglane/v1`, with no `protoc` to install.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

const PACKAGE: &str = "loglane/v1";
/// What admin answers contain besides their own messages.
const SHARED: [&str; 3] = ["Error", "Node", "TopicPartitions"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PACKAGE}");
    let mut files =
        fs::read_dir(PACKAGE)?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let descriptors = compiler.file_descriptor_set();
    let admin = descriptors.file.iter().filter(|file| file.name().ends_with("admin.proto"));
    let answers = admin
        .flat_map(|file| &file.message_type)
        .map(|message| message.name())
        .filter(|name| !name.ends_with("Request") && !["Place", "Resource"].contains(name));
    let mut builder =
        tonic_prost_build::configure().build_server(false).bytes(".").btree_map(".").field_attribute(
            ".loglane.v1.Error.reason",
            r#"#[serde(serialize_with = "crate::error::serialize_reason")]"#,
        );
    for name in answers.chain(SHARED) {
        builder = builder.message_attribute(format!(".loglane.v1.{name}"), "#[derive(serde::Serialize)]");
    }
    builder.compile_fds(descriptors.clone())?;

    // Servers have a codec of their own, and one pass can name only one.
    fs::create_dir_all(out.join("servers"))?;
    let servers = tonic_prost_build::configure().build_client(false).codec_path("crate::codec::ServerCodec");
    Ok(servers
        .extern_path(".loglane.v1", "crate::v1")
        .out_dir(out.join("servers"))
        .compile_fds(descriptors)?)
}
