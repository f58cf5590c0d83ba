//! Launches that are recorded once as a CUDA graph, and reads that don't make the card wait.

use crate::buffers::{Buffer, Gpu};
use crate::launch::cubecl;
use cubecl::bytes::Bytes;
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::server::ServerError;
use std::pin::Pin;

/// It keeps every buffer that it touches out of other use.
pub struct Graph(cubecl::client::Graph);

/// Values on their way to the host.
pub struct Reading<'a>(Pin<Box<dyn Future<Output = Result<Vec<Bytes>, ServerError>> + 'a>>);

impl Gpu {
    pub fn can_record(&self) -> bool {
        self.client.name() == "cuda"
    }

    /// `work` runs twice: for real, so that its memory is there, and then to be recorded. If that fails, the buffers that
    /// it writes are lost.
    pub fn record<T>(&self, mut work: impl FnMut() -> T) -> Option<(Graph, T)> {
        self.client.graph_prepare().ok()?;
        drop(work());
        self.client.start_capture().ok()?;
        let result = work();
        Some((Graph(self.client.stop_capture().ok()?), result))
    }

    /// As the work that has been launched so far leaves them.
    pub fn start_reading(&self, floats: &Buffer) -> Reading<'_> {
        Reading(Box::pin(self.client.read_async(vec![floats.handle.clone()])))
    }
}

impl Graph {
    /// Fails with the device's raw error.
    pub fn replay(&self) -> Result<(), String> {
        // SAFETY: CubeCL guards the pages that the graph touches for as long as it lives, and a worker has one stream.
        unsafe { self.0.replay() }.map_err(|error| format!("{error}\n{error:?}"))
    }
}

impl Reading<'_> {
    /// Fails with the device's raw error.
    pub fn wait(self) -> Result<Vec<f32>, String> {
        let bytes = block_on(self.0).map_err(|error| format!("{error}\n{error:?}"))?;
        Ok(f32::from_bytes(&bytes[0]).to_vec())
    }
}
