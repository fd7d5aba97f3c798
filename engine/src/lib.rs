//! Tine's engine.
