//! Streams to a pod, through the real kubectl.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lodger_harness::{Kubeconfig, PATIENCE, Scratch, tools};

use crate::report::{MEBIBYTE, median, milliseconds};

const ROUND_TRIPS: usize = 31;
/// Between the two writes of a message, so that they travel apart.
const PAUSE: Duration = Duration::from_micros(200);

/// In MiB a second, from the first byte to the last.
pub fn exec(user: &Kubeconfig, pod: &str, bytes: u64) -> Result<f64> {
    // The harness would keep all the output, as lines.
    let (scratch, count) = (Scratch::of_process(), format!("count={}", bytes >> 16));
    let mut kubectl = scratch.command(tools::path("kubectl"));
    kubectl.args(["--kubeconfig", user.path(), "--cache-dir", &scratch.subfolder()]).env("NO_PROXY", "*");
    kubectl.args(["exec", pod, "--", "dd", "if=/dev/zero", "bs=64k", "status=none", &count]);
    let mut kubectl = kubectl.stdout(Stdio::piped()).spawn()?;
    let mut output = kubectl.stdout.take().context("kubectl has no output")?;
    let mut buffer = vec![0; 1 << 16];
    let (first, start, mut rest) = (output.read(&mut buffer)?, Instant::now(), 0);
    let mut time = start.elapsed();
    while let read @ 1.. = output.read(&mut buffer)? {
        (rest, time) = (rest + read, start.elapsed());
    }
    let status = kubectl.wait()?;
    ensure!(status.success() && (first + rest) as u64 == bytes, "kubectl gave {} bytes, and {status}", first + rest);
    Ok(rest as f64 / MEBIBYTE / time.as_secs_f64())
}

/// The median time, in milliseconds, until a port that echoes has answered a message that is sent in two writes.
pub fn round_trip(user: &Kubeconfig, pod: &str, port: u16) -> Result<f64> {
    let mut forward = user.kubectl(&format!("port-forward --address 127.0.0.1 {pod} :{port}")).spawn();
    let mut socket = TcpStream::connect(forward.line().split(' ').nth(2).context("kubectl names no address")?)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let times = (0..ROUND_TRIPS).map(|_| {
        let (start, mut echo) = (Instant::now(), [0; 8]);
        socket.write_all(b"head")?;
        std::thread::sleep(PAUSE);
        socket.write_all(b"body")?;
        socket.read_exact(&mut echo)?;
        ensure!(&echo == b"headbody", "the pod answered {}", echo.escape_ascii());
        Ok(milliseconds(start.elapsed()))
    });
    Ok(median(&times.collect::<Result<Vec<_>>>()?))
}
