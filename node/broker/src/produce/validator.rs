//! Validation of a request's batches, and their recompression for a topic that names a codec. Work that takes
//! long is kept off the thread that serves requests.

use std::sync::Arc;

use loglane_records::{ValidBatch, validate, validate_within};
use tokio::sync::Semaphore;

use super::Write;
use crate::Error;

/// How much one request may decompress on the serving thread: a few milliseconds' worth.
const INLINE_BYTES: usize = 2 << 20;
/// For each unit of width. Each slow validation can hold a whole decompressed batch.
const SLOW_AT_ONCE: usize = 2;

pub(crate) struct Validator {
    slow: Arc<Semaphore>,
}

impl Validator {
    pub fn new(width: usize) -> Self {
        Self { slow: Arc::new(Semaphore::new(SLOW_AT_ONCE * width)) }
    }

    pub async fn validate(&self, writes: &[Write]) -> Vec<Result<ValidBatch, Error>> {
        let now_ms = crate::now_ms();
        let mut allowance = INLINE_BYTES;
        let mut batches = Vec::with_capacity(writes.len());
        for Write { topic, records, .. } in writes {
            let limits = topic.config.limits(now_ms);
            let verdict = match validate_within(records, &limits, &mut allowance) {
                Some(verdict) => verdict,
                None => {
                    let (records, limits) = (records.clone(), limits.clone());
                    self.slowly(move || validate(records, &limits)).await
                }
            };
            let verdict = match (verdict, topic.config.compression) {
                (Ok(valid), Some(codec)) if codec != valid.batch().compression() => {
                    self.slowly(move || valid.recompress(codec, limits.max_batch_bytes)).await
                }
                (verdict, _) => verdict,
            };
            batches.push(verdict.map_err(Error::from));
        }
        batches
    }

    /// Takes a turn for each batch, so that a request full of bombs queues behind everyone else.
    async fn slowly<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.slow.clone().acquire_owned().await;
        let work = move || {
            let _turn = turn;
            work()
        };
        loglane_io::offload(work).await.expect("work on a batch does not panic")
    }
}
