//! The PROXY protocol, versions 1 and 2: a header before the TLS handshake that names the client.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpStream;

use super::{Proxies, is_among};

const MAX_LINE_BYTES: usize = 107;
/// Version 2's fixed part, which ends with the length of the rest.
const FIXED_BYTES: usize = 16;

/// Reads the header of a new connection, and returns the client address in it. A proxy's health check has no header, or
/// one without an address.
pub async fn read_header(
    proxies: &Proxies,
    socket: &mut TcpStream,
    peer: IpAddr,
) -> anyhow::Result<Option<SocketAddr>> {
    let mut start = [0; 5];
    // A socket error is ignored here, because the TLS handshake will report it.
    let seen = socket.peek(&mut start).await.unwrap_or(0);
    let begins = |prefix: &[u8]| seen > 0 && prefix.starts_with(&start[..seen]);
    let is_text = begins(v1::PROTOCOL_PREFIX.as_bytes());
    if !is_text && !begins(v2::PROTOCOL_PREFIX) {
        return Ok(None);
    }
    ensure!(is_among(&proxies.protocol, peer), "it sent a PROXY header, and its address is not in proxies.protocol");
    let client = if is_text { read_text(socket).await } else { read_binary(socket).await };
    client.context("its PROXY header is malformed")
}

/// Reads a version 1 header one byte at a time, as the bytes after it belong to the TLS handshake.
async fn read_text(socket: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Option<SocketAddr>> {
    let mut line = Vec::with_capacity(MAX_LINE_BYTES);
    while line.len() < MAX_LINE_BYTES && !line.ends_with(b"\n") {
        line.push(socket.read_u8().await?);
    }
    Ok(match v1::Header::try_from(line.as_slice())?.addresses {
        v1::Addresses::Tcp4(own) => Some((own.source_address, own.source_port).into()),
        v1::Addresses::Tcp6(own) => Some((own.source_address, own.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

async fn read_binary(socket: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Option<SocketAddr>> {
    let mut fixed = [0; FIXED_BYTES];
    socket.read_exact(&mut fixed).await?;
    let ([.., high, low], mut bytes) = (fixed, fixed.to_vec());
    socket.take(u16::from_be_bytes([high, low]).into()).read_to_end(&mut bytes).await?;
    let header = v2::Header::try_from(bytes.as_slice())?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(own)) => Some((own.source_address, own.source_port).into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(own)) => Some((own.source_address, own.source_port).into()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_header_is_read_to_its_end_and_no_further_and_a_part_of_one_is_refused() {
        let binary = |command: u8, more: &[u8]| {
            let fixed = [command, 0x11, 0, 12 + more.len() as u8];
            [v2::PROTOCOL_PREFIX, &fixed, &[192, 0, 2, 1, 10, 0, 0, 1, 0, 80, 1, 187], more].concat()
        };
        let read = async |mut bytes: &[u8]| {
            let client = if bytes[0] == b'P' { read_text(&mut bytes).await } else { read_binary(&mut bytes).await };
            client.ok().map(|client| (client.map(|own| own.to_string()).unwrap_or_default(), bytes.len()))
        };
        for (header, client) in [
            (b"PROXY TCP4 192.0.2.1 10.0.0.1 80 443\r\n".to_vec(), "192.0.2.1:80"),
            (b"PROXY TCP6 2001:db8::1 ::1 80 443\r\n".to_vec(), "[2001:db8::1]:80"),
            (b"PROXY UNKNOWN\r\n".to_vec(), ""),
            (binary(0x21, &[4, 0, 1, b'\n']), "192.0.2.1:80"),
            (binary(0x20, &[]), ""),
        ] {
            assert_eq!(read(&[&header[..], b"\x16\n"].concat()).await, Some((client.to_owned(), 2)));
            for end in 1..header.len() {
                assert_eq!(read(&header[..end]).await, None, "{header:?} to {end}");
            }
        }
        assert_eq!(read(&[b'P'; 1000]).await, None);
    }
}
