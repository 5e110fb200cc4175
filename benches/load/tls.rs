//! TLS for making load. It decrypts where the socket's bytes arrive, as a stream would copy them three times more.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use lodger_harness::connection::{dial, server_name_of, tls_settings};
use lodger_harness::{Kubeconfig, Protocol};
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_BYTES: usize = 128 << 10;
/// More than any record takes.
const RECORD_BYTES: usize = 17 << 10;

pub struct Tls {
    socket: TcpStream,
    session: UnbufferedClientConnection,
    incoming: Box<[u8]>,
    /// The part of `incoming` that the session has yet to use up.
    unread: Range<usize>,
    outgoing: Vec<u8>,
}

impl Tls {
    /// Returns after the handshake. What the server has said by then goes to `take`.
    pub async fn open(kubeconfig: &Kubeconfig, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<Self> {
        let settings = tls_settings(kubeconfig, Protocol::Http2)?;
        let session = UnbufferedClientConnection::new(settings.into(), server_name_of(kubeconfig)?)?;
        let (socket, incoming) = (dial(kubeconfig).await?, vec![0; READ_BYTES].into());
        let mut tls = Self { socket, session, incoming, unread: 0..0, outgoing: Vec::new() };
        while !tls.advance(&[], &mut take)? {
            tls.flush().await?;
            tls.read().await?;
        }
        tls.flush().await.map(|()| tls)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(self.advance(bytes, |_| bail!("a record had been left unread"))?, "the server began another handshake");
        self.flush().await
    }

    /// Waits for the server, and hands over each record that has come whole.
    pub async fn receive(&mut self, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.read().await?;
        self.advance(&[], take).map(drop)
    }

    async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        self.incoming.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let read = self.socket.read(&mut self.incoming[self.unread.end..]).await?;
        ensure!(read > 0, "the server closed the connection");
        self.unread.end += read;
        Ok(())
    }

    /// Uses up what has come. If the handshake is over it then encrypts `bytes`, and says so.
    fn advance(&mut self, bytes: &[u8], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        loop {
            let UnbufferedStatus { discard, state } =
                self.session.process_tls_records(&mut self.incoming[self.unread.clone()]);
            self.unread.start += discard;
            match state? {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        self.unread.start += record.discard;
                        take(record.payload)?;
                    }
                }
                ConnectionState::EncodeTlsData(mut data) => {
                    append(&mut self.outgoing, RECORD_BYTES, |room| Ok(data.encode(room)?))?;
                }
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::BlockedHandshake => return Ok(false),
                ConnectionState::WriteTraffic(_) if bytes.is_empty() => return Ok(true),
                ConnectionState::WriteTraffic(mut traffic) => {
                    let most = bytes.len() + bytes.len() / 256 + 256;
                    return append(&mut self.outgoing, most, |room| Ok(traffic.encrypt(bytes, room)?)).map(|()| true);
                }
                _ => bail!("the server closed the connection"),
            }
        }
    }
}

fn append(out: &mut Vec<u8>, most: usize, write: impl FnOnce(&mut [u8]) -> Result<usize>) -> Result<()> {
    let start = out.len();
    out.resize(start + most, 0);
    let written = write(&mut out[start..])?;
    out.truncate(start + written);
    Ok(())
}
