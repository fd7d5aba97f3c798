//! Spouts, sinks and formats.
