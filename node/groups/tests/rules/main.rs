//! The group rules, driven as the broker drives them.

mod limits;
mod schedules;
mod script;
mod world;
