//! Validation of a request's batches, kept off the thread that serves requests when it takes long.

use std::sync::Arc;
use std::time::SystemTime;

use loglane_records::{ValidBatch, validate, validate_within};
use tokio::sync::Semaphore;

use super::Write;
use crate::Error;

/// How much one request may decompress on the serving thread: a few milliseconds' worth.
const INLINE_BYTES: usize = 2 << 20;
/// Each slow validation can hold a whole decompressed batch.
const SLOW_AT_ONCE: usize = 2;

pub(crate) struct Validator {
    slow: Arc<Semaphore>,
}

impl Default for Validator {
    fn default() -> Self {
        Self { slow: Arc::new(Semaphore::new(SLOW_AT_ONCE)) }
    }
}

impl Validator {
    pub async fn validate(&self, writes: &[Write]) -> Vec<Result<ValidBatch, Error>> {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let mut allowance = INLINE_BYTES;
        let mut batches = Vec::with_capacity(writes.len());
        for Write { topic, records, .. } in writes {
            let limits = topic.config.limits(now_ms);
            let verdict = match validate_within(records, &limits, &mut allowance) {
                Some(verdict) => verdict,
                None => {
                    // A turn for each batch, so that a request full of bombs queues behind everyone else.
                    let turn = self.slow.clone().acquire_owned().await;
                    let records = records.clone();
                    let check = move || {
                        let _turn = turn;
                        validate(records, &limits)
                    };
                    tokio::task::spawn_blocking(check).await.expect("validation does not panic")
                }
            };
            batches.push(verdict.map_err(Error::from));
        }
        batches
    }
}
