//! Clusters that grow, shrink and move partitions under load, on simulated disks, network and time.

mod cluster;
mod load;
mod nodes;
mod partitions;
