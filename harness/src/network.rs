//! Ports and network namespaces.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use parking_lot::Mutex;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A loopback port that is free now, and that this process has not been given before.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock();
    loop {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
        let port = address.expect("a free loopback port").port();
        if !given.contains(&port) {
            given.push(port);
            return port;
        }
    }
}

/// A network namespace, which exists at least as long as this value.
#[derive(Debug)]
pub(crate) struct Network(File);

impl Network {
    pub fn of_thread() -> Self {
        Self(File::open("/proc/thread-self/ns/net").expect("a Linux with network namespaces"))
    }

    pub fn of_process(id: u32) -> Self {
        Self(File::open(format!("/proc/{id}/ns/net")).expect("a live process"))
    }

    pub fn is_current(&self) -> bool {
        let inode = |network: &Self| network.0.metadata().expect("an open namespace").ino();
        inode(self) == inode(&Self::of_thread())
    }

    /// Moves the calling thread here, and with it the sockets, threads and processes that it makes from now on.
    pub fn enter(&self) {
        if !self.is_current() {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).expect("root may join it");
        }
    }
}
