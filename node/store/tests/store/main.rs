//! The store against a model, on simulated and real disks, and the ways in which it could lose data.

mod cleaning;
mod cleaning_model;
mod damage;
mod full_disk;
mod fuzz;
mod hazards;
mod model;
mod reads;
mod recovery;
mod space;
mod support;
mod transactions;
