//! Limits the bytes that a tenant writes in a second.

use std::time::Duration;

use tokio::time::Instant;

use super::token_bucket::{SECOND, TokenBucket};
use super::{Size, UsageAccount, give_up_seat};
use crate::status::{Result, Status};
use crate::store::log::Pressure;

/// How long a write without a deadline may wait. A controller that is refused tries again later.
const WAIT_WITHOUT_DEADLINE: Duration = Duration::from_millis(100);
/// The part of a deadline that is left for the write itself.
const TIME_TO_WRITE: Duration = Duration::from_millis(250);

/// The charge for a write that has waited its turn. It is refunded unless it is kept.
pub struct WriteCharge<'a> {
    rate: &'a TokenBucket,
    cost: u64,
    pub has_waited: bool,
}

impl WriteCharge<'_> {
    pub fn keep(mut self) {
        self.cost = 0;
    }
}

impl Drop for WriteCharge<'_> {
    fn drop(&mut self) {
        if self.cost > 0 {
            self.rate.refund(self.cost);
        }
    }
}

impl UsageAccount {
    /// Waits until the tenant may write. Pressure lowers the rate for all, which only the heaviest writers notice.
    pub async fn charge_write(
        &self,
        bytes: u64,
        pressure: Pressure,
        deadline: Option<Instant>,
    ) -> Result<WriteCharge<'_>> {
        let limit = self.bounds().write_bytes_per_second;
        let rate = limit.min(pressure.bytes_per_second());
        let (cost, now) = (bytes.saturating_mul(SECOND) / rate, Instant::now());
        let left = |deadline: Instant| deadline.saturating_duration_since(now).saturating_sub(TIME_TO_WRITE);
        let patience = deadline.map_or(WAIT_WITHOUT_DEADLINE, left).as_nanos().try_into().unwrap_or(u64::MAX);
        let charged = self.write_rate.charge(cost, self.shares.clock.at(now.into_std()), patience);
        let wait = charged.map_err(|wait| self.writes_too_fast(rate, limit, wait - patience))?;
        let charge = WriteCharge { rate: &self.write_rate, cost, has_waited: wait > 0 };
        if charge.has_waited {
            give_up_seat();
            Box::pin(tokio::time::sleep(Duration::from_nanos(wait))).await;
        }
        Ok(charge)
    }

    fn writes_too_fast(&self, rate: u64, limit: u64, too_early_by: u64) -> Status {
        let what = if rate < limit {
            format!("the server's storage is filling up, so for now each tenant may write {rate} bytes a second")
        } else {
            "the tenant writes too many bytes".to_owned()
        };
        let seconds = too_early_by.div_ceil(SECOND).min(60).try_into().unwrap_or(1);
        self.refusal(&what, "writeBytesPerSecond", Size::new(limit)).retry_after(seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{Limits, Shares};

    const MIB: u64 = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn writers_wait_after_a_burst_and_are_refused_only_past_their_deadline() {
        let shares = Shares::for_test(&Limits { write_bytes_per_second: Some(Size::new(MIB)), ..Limits::default() });
        let (heavy, light, began) = (shares.account(), shares.account(), Instant::now());
        let within = |seconds| Some(Instant::now() + Duration::from_secs(seconds));
        for _ in 0..10 {
            heavy.charge_write(MIB, Pressure::None, within(60)).await.unwrap().keep();
        }
        assert_eq!(began.elapsed().as_secs_f32().round(), 7.0);
        drop(heavy.charge_write(100 * MIB, Pressure::None, within(60)).await.unwrap());

        let pressure = Pressure::High { bytes_per_second: MIB / 8 };
        heavy.charge_write(MIB, pressure, within(1)).await.unwrap().keep();
        let refusal = heavy.charge_write(1, pressure, within(5)).await.err().unwrap();
        assert!(refusal.code == 429 && refusal.to_string().contains("storage is filling up"), "{refusal}");
        assert!(!light.charge_write(1000, pressure, None).await.unwrap().has_waited);
    }
}
