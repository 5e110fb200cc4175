//! A TLS connection on which a test writes what it likes.

use lodger_harness::{Connection, Kubeconfig, PATIENCE, Protocol};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::client::TlsStream;

pub struct Raw {
    stream: TlsStream<TcpStream>,
    runtime: Runtime,
}

impl Raw {
    pub fn open(user: &Kubeconfig, protocol: Protocol) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { stream: runtime.block_on(Connection::tls(user, protocol)).unwrap(), runtime }
    }

    /// Sends the head of an HTTP/1.1 request.
    pub fn request(user: &Kubeconfig, line: &str, headers: &str) -> Self {
        let mut raw = Self::open(user, Protocol::Http1);
        raw.write(format!("{line} HTTP/1.1\r\nhost: lodger\r\n{headers}\r\n").as_bytes());
        raw
    }

    /// The server may have hung up, which the next read shows.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.runtime.block_on(async { self.stream.write_all(bytes).await.and(self.stream.flush().await) });
    }

    /// The next bytes that come.
    pub fn read(&mut self) -> String {
        let mut bytes = Vec::with_capacity(4096);
        let read = async { tokio::time::timeout(PATIENCE, self.stream.read_buf(&mut bytes)).await };
        let _ = self.runtime.block_on(read).expect("the server answers or hangs up");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Writes all that `next` gives, reading meanwhile. Returns what the server sent, once it has closed the connection.
    pub fn until_closed(self, mut next: impl FnMut() -> Option<Vec<u8>>) -> Vec<u8> {
        let ((mut reader, mut writer), mut heard) = (tokio::io::split(self.stream), Vec::new());
        let writing = async {
            while let Some(bytes) = next()
                && writer.write_all(&bytes).await.and(writer.flush().await).is_ok()
            {
                tokio::task::yield_now().await;
            }
            std::future::pending::<()>().await;
        };
        self.runtime.block_on(async {
            tokio::select! {
                _ = reader.read_to_end(&mut heard) => {}
                () = writing => {}
                () = tokio::time::sleep(PATIENCE) => panic!("the server has kept the connection open"),
            }
        });
        heard
    }
}
