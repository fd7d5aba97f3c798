//! Storm's multilang protocol: spouts and bolts that are programs in any language, and speak JSON on their standard
//! input and output.
//!
//! `process` starts and ends a program, `wire` frames and reads its messages, and `child` shakes hands and keeps time.
//! The rest is the uses of a child.

mod child;
mod function;
mod inputs;
mod process;
mod turns;
mod wire;

pub use child::{Handshake, Log, Trouble};
pub use function::ShellFunction;
pub use process::Program;
pub use turns::{Order, SpoutChild};
pub use wire::Emit;
