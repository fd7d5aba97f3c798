//! Tine's planner.
