//! Batches written by an encoder of the tests' own, and by the codecs' libraries.

mod codecs;
mod encoding;
mod properties;
mod rules;
mod transactions;
