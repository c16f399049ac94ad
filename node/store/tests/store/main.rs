//! The store against a model, on simulated and real disks, and the ways in which it could lose data.

mod hazards;
mod model;
mod reads;
mod recovery;
mod support;
