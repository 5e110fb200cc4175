//! Reads the process's resident set and its memory limit from the system.

use anyhow::Context;
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug)]
pub(super) struct ProcessMemory(System);

impl ProcessMemory {
    pub fn new() -> anyhow::Result<Self> {
        System::new().map(Self).context("cannot read the machine's memory")
    }

    fn process(&mut self) -> Option<&Process> {
        let own = Pid::from_u32(std::process::id());
        let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let _ = self.0.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, only_memory);
        self.0.process(own)
    }

    pub fn resident(&mut self) -> u64 {
        self.process().map_or(0, Process::memory)
    }

    /// The limit of the process's cgroup, or else the machine's memory.
    pub fn limit(&mut self) -> u64 {
        self.0.refresh_memory();
        let cgroup = self.process().and_then(Process::cgroup_limits);
        cgroup.map_or_else(|| self.0.total_memory(), |limits| limits.total_memory)
    }
}
