//! The thread pools beside that of the connections.

use std::time::Duration;

use thread_priority::{ThreadPriority, set_current_thread_priority};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::Result;

/// The stack of any thread that may hold a statement: room to recurse through the deepest that the
/// parser admits. Only the part that is used takes memory.
pub const STACK_BYTES: usize = 128 << 20;
/// Of 100. It is a niceness of about 10, which leaves such a thread a tenth of a core that a query wants.
const LOW_PRIORITY: u8 = 24;
/// Idle threads are woken in turn, so under any steady load none would last out Tokio's ten seconds.
const IDLE_THREAD_LIFE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct OwnRuntime {
    handle: Handle,
    owned: Option<Runtime>,
}

impl OwnRuntime {
    fn new(builder: &mut Builder, threads: usize, name: &str) -> Result<Self> {
        builder.max_blocking_threads(64).thread_keep_alive(IDLE_THREAD_LIFE);
        let builder = builder.worker_threads(threads).thread_name(name);
        let runtime = builder.thread_stack_size(STACK_BYTES).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), owned: Some(runtime) })
    }

    pub fn for_statements(threads: usize) -> Result<Self> {
        Self::new(&mut Builder::new_multi_thread(), threads, "tarn-query")
    }

    pub fn for_optimizing(threads: usize) -> Result<Self> {
        // Where the system refuses, the threads are only as eager as any other.
        let give_way = || {
            _ = LOW_PRIORITY
                .try_into()
                .map(ThreadPriority::Crossplatform)
                .map(set_current_thread_priority)
        };
        Self::new(Builder::new_multi_thread().on_thread_start(give_way), threads, "tarn-optimize")
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for OwnRuntime {
    /// A plain drop would block, which async code may not.
    fn drop(&mut self) {
        if let Some(runtime) = self.owned.take() {
            runtime.shutdown_background();
        }
    }
}
