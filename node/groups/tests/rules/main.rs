//! The group rules, driven as the broker drives them.

mod limits;
mod mixed;
mod schedules;
mod script;
mod transactions;
mod world;
