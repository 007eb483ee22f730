//! Tests that need the built binary, or read the source. They are one program, since each program
//! links all of DataFusion.

mod layers;
mod server;
mod slt;
