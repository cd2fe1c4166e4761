//! When to try a request again, and how long to wait first.

use std::time::{Duration, Instant};

use super::client::{Client, POLL};
use crate::hub::HubError;

const MAX_RETRIES: u32 = 5;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

/// Counts consecutive failures. Receiving new bytes resets the count.
#[derive(Default)]
pub(super) struct Retries {
    failures: u32,
    furthest: u64,
}

impl Retries {
    /// Waits before the next attempt, or returns `error` if retrying is pointless. `reached` is the
    /// number of bytes so far.
    pub fn pause(&mut self, client: &Client, error: HubError, reached: u64) -> Result<(), HubError> {
        if reached > self.furthest {
            self.failures = 0;
            self.furthest = reached;
        }
        let asked = match error {
            HubError::Busy { retry_after, .. } => retry_after.unwrap_or_default(),
            HubError::Interrupted { .. } => Duration::ZERO,
            // If the hub has never answered, there is probably no network, and the user is told at
            // once.
            HubError::Unreachable { .. } if client.has_answered() => Duration::ZERO,
            _ => return Err(error),
        };
        if self.failures >= MAX_RETRIES || asked > MAX_RETRY_AFTER {
            return Err(error);
        }
        let until = Instant::now() + asked.max(client.hub.first_pause * (1 << self.failures));
        self.failures += 1;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            client.cancel.check()?;
            std::thread::sleep(left.min(POLL));
        }
        Ok(())
    }
}
