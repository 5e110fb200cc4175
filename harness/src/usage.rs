//! What running processes take of the machine.

use std::time::Duration;

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

/// The bytes that they have resident.
pub fn memory(processes: &[u32]) -> u64 {
    processes.iter().map(|process| status_bytes(*process, "VmRSS:")).sum()
}

/// The most bytes that it has had resident.
pub fn peak_memory(process: u32) -> u64 {
    status_bytes(process, "VmHWM:")
}

/// The processor time that they have had, in user and kernel mode.
pub fn processor_time(processes: &[u32]) -> Duration {
    let ticks = |process: &u32| {
        let stat = read(*process, "stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a process has a name");
        after_name.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u32>().expect("a time")).sum::<u32>()
    };
    TICK * processes.iter().map(ticks).sum()
}

fn status_bytes(process: u32, field: &str) -> u64 {
    let status = read(process, "status");
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    line.and_then(|kibibytes| kibibytes.trim().parse::<u64>().ok()).expect("the process is still running") << 10
}

fn read(process: u32, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{process}/{file}")).expect("a live process")
}
