//! The `getrandom` crate looks its function up at run time, so the one in `src/ambient.rs` must be exported.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=getrandom");
}
