//! Tine's cli.
