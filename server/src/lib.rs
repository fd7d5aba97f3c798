//! Tine's server.
