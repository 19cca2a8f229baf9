//! Stories of the core, one rule or promise each, told through a [`World`](world::World).

mod blocking;
mod chains;
mod clocks;
mod controls;
mod dead_letters;
mod fights;
mod formats;
mod graces;
mod groups;
mod ids;
mod intake;
mod lanes;
mod limits;
mod loops;
mod pacing;
mod reloads;
mod replays;
mod results;
mod scale;
mod shedding;
mod slots;
mod suspects;
mod tenants;
mod turns;
mod workers;
mod world;
