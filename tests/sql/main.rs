//! What queries give, through the library.

mod database;
mod freed_state;
mod plans;
mod property;
mod scripts;
mod sessions;
