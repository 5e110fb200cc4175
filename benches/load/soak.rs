//! Hostile tenants mix all abuses at random beside a checked quiet one, while the server is killed now and then.

mod quiet;
mod uptime;

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use lodger_harness::{Etcd, Kubeconfig};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::quiet::Quiet;
use self::uptime::Uptime;
use crate::abuse::{Abuse, Abuser, Arsenal};
use crate::bench::Bench;
use crate::budgeted::Budgeted;
use crate::driver::{block_on, for_each};
use crate::options::Options;
use crate::report::{Row, Target, Unit};

const LOOK: Duration = Duration::from_millis(100);
const PROGRESS: Duration = Duration::from_secs(30);
/// A killed replica's tenants are served again when its lease has ended.
const FAILOVER: Duration = Duration::from_secs(10);

/// What the threads of a run share.
struct Soak<'a> {
    options: &'a Options,
    admin: Kubeconfig,
    arsenal: Arsenal,
    uptime: Uptime,
    /// Tells the tenants to do their last checks.
    ending: CancellationToken,
    /// Stops them at once.
    failed: CancellationToken,
    /// How often each thing has been done.
    done: Mutex<BTreeMap<&'static str, usize>>,
    /// What each hostile tenant is doing.
    doing: Mutex<BTreeMap<usize, Abuse>>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let options = &bench.options;
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;
    let etcd = options.on_etcd.then(|| Etcd::start(1, &[]).context("etcd cannot run here")).transpose()?;
    let mut server = Budgeted::start(bench, &etcd.as_ref().map(Etcd::flags).unwrap_or_default());
    eprintln!("The soak has the seed {}, and runs under {}.", options.seed, server.cap());
    let soak = Soak {
        options,
        admin: server.lodger.admin(),
        arsenal: Arsenal::new(bench, options.pace)?,
        uptime: Uptime::new(),
        ending: CancellationToken::new(),
        failed: CancellationToken::new(),
        done: Mutex::default(),
        doing: Mutex::default(),
    };
    let quiet = server.lodger.tenant("quiet");
    let outcome = std::thread::scope(|scope| {
        // A panic of the harness must stop the tenants too.
        let _stop = soak.failed.clone().drop_guard();
        let tenants = vec![
            scope.spawn(|| soak.until_failure(Quiet::new(&soak, &quiet).run()).context("the quiet tenant failed")),
            scope.spawn(|| {
                soak.until_failure(for_each(options.abusers, options.abusers, async |at| soak.abuse(at).await))
            }),
        ];
        soak.supervise(&mut server, tenants)
    });
    eprintln!("Done: {:?}\nThe hostile tenants' replies: {:?}", soak.done.lock(), soak.arsenal.replies());
    let outcome = server.explain(outcome);
    let slowest = outcome.with_context(|| format!("with the seed {}, during {:?}", options.seed, soak.doing.lock()))?;
    let title = format!("Peak memory in a soak of {:?} with the seed {}", options.soak_time, options.seed);
    bench.report(server.peak_row(format!("{title}, under {}", server.cap()))?);
    let row = Row::new("Its slowest restart", Unit::SECONDS, vec![slowest.as_secs_f64()]);
    bench.report(row.target(Target::Under(soak.start_limit().as_secs_f64())));
    Ok(())
}

impl Soak<'_> {
    /// Each actor has a sequence of its own, so that its choices do not depend on the others' timing.
    fn random(&self, actor: u64) -> StdRng {
        StdRng::seed_from_u64(self.options.seed.rotate_left(16) ^ actor)
    }

    fn count(&self, what: &'static str) {
        *self.done.lock().entry(what).or_default() += 1;
    }

    fn failover(&self) -> Duration {
        if self.options.on_etcd { FAILOVER } else { Duration::ZERO }
    }

    fn start_limit(&self) -> Duration {
        self.options.start_limit + self.failover()
    }

    fn until_failure<T>(&self, work: impl Future<Output = Result<T>>) -> Result<()> {
        block_on(async { self.failed.run_until_cancelled(work).await.transpose().map(drop) })
    }

    /// Watches and kills the server until the tenants have finished. Gives the time of the slowest start.
    fn supervise(&self, server: &mut Budgeted, mut tenants: Vec<ScopedJoinHandle<Result<()>>>) -> Result<Duration> {
        let (start, mut random, mut slowest) = (Instant::now(), self.random(0), Duration::ZERO);
        let mut life = || self.options.kill_every.mul_f64(random.random_range(0.05..1.95));
        let (mut next_kill, mut next_line) = (life(), PROGRESS);
        while !tenants.is_empty() {
            std::thread::sleep(LOOK);
            let (peak, now) = (server.peak()?, start.elapsed());
            ensure!(peak < server.budget as f64, "the resident set reached {peak:.0} MiB, which is over the budget");
            for tenant in tenants.extract_if(.., |tenant| tenant.is_finished()) {
                tenant.join().map_err(|_| anyhow!("see the panic above"))??;
            }
            // The last kill comes at the end, so that the last checks follow a restart.
            let is_over = now >= self.options.soak_time;
            if (is_over || now >= next_kill) && !self.ending.is_cancelled() {
                slowest = slowest.max(self.restart(server, is_over)?);
                next_kill = start.elapsed() + life();
            }
            if now >= next_line {
                next_line += PROGRESS;
                let (resident, doing) = (server.resident(), Vec::from_iter(self.doing.lock().values().copied()));
                let [kills, writes] =
                    ["kills", "quiet writes"].map(|what| self.done.lock().get(what).copied().unwrap_or(0));
                eprintln!(
                    "{now:.0?}: {resident:.0} MiB, at most {peak:.0}; {kills} kills; {writes} quiet writes; {doing:?}"
                );
            }
        }
        Ok(slowest)
    }

    fn restart(&self, server: &mut Budgeted, is_last: bool) -> Result<Duration> {
        self.uptime.go_down();
        if is_last {
            // A write that is abandoned now dies with the server, so it cannot land after the last checks.
            self.ending.cancel();
        }
        let time = server.restart()?;
        ensure!(time < self.start_limit(), "a start took {time:.1?}");
        std::thread::sleep(self.failover().saturating_sub(time));
        self.uptime.come_up();
        self.count("kills");
        Ok(time)
    }

    /// The life of one hostile tenant. It ends by deleting its objects, and then itself.
    async fn abuse(&self, number: usize) -> Result<()> {
        let (name, mut random) = (format!("hostile{number}"), self.random(2 + number as u64));
        let abuses = if self.options.abuses.is_empty() { Abuse::value_variants() } else { &self.options.abuses };
        let mut abuser = Abuser::enter(&self.admin, &name, &self.arsenal).await?;
        while !self.ending.is_cancelled() {
            let abuse = abuses[random.random_range(0..abuses.len())];
            let time = self.options.abuse_time.mul_f64(random.random_range(0.5..3.0));
            self.doing.lock().insert(number, abuse);
            let spell = self.ending.run_until_cancelled(self.spell(&abuser, abuse, time)).await;
            spell.transpose().with_context(|| format!("{name} failed at {}", abuse.title()))?;
            self.count(abuse.title());
            match random.random_range(0..8) {
                0 => {
                    abuser.delete().await?;
                    self.count("deletions of a hostile tenant");
                    abuser = Abuser::enter(&self.admin, &name, &self.arsenal).await?;
                }
                1 | 2 => self.tidy(&abuser).await?,
                _ => {}
            }
        }
        self.tidy(&abuser).await?;
        abuser.delete().await
    }

    async fn spell(&self, abuser: &Abuser<'_>, abuse: Abuse, time: Duration) -> Result<()> {
        abuse.prepare(abuser).await?;
        // These rounds end with what they are about, so they are not cut short.
        if matches!(abuse, Abuse::Idle | Abuse::LargeClones) {
            return abuse.round(abuser).await;
        }
        let rounds = async {
            loop {
                abuse.round(abuser).await?;
            }
        };
        timeout(time, rounds).await.unwrap_or(Ok(()))
    }

    async fn tidy(&self, abuser: &Abuser<'_>) -> Result<()> {
        abuser.delete_objects().await?;
        self.count("deletions of a hostile tenant's objects");
        abuser.delete_offspring().await
    }
}
