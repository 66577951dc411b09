//! Many connections over one pair of streams. Each has a window of its own, so a slow one holds up no other.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Notify, Semaphore, mpsc};

/// The relay's first bytes, once it listens.
pub const READY_MESSAGE: &[u8] = b"ready\n";
const FRAME_BYTES: usize = u16::MAX as usize;
/// How many frames of a connection may be under way in each direction.
const WINDOW: usize = 8;

#[derive(Clone, Copy, strum::FromRepr)]
#[repr(u8)]
enum Kind {
    /// A new connection. The payload is a [`ClientAddress`].
    Open,
    /// Data. An empty payload means that the sender has finished.
    Data,
    /// Acknowledges one frame of data.
    Taken,
    Close,
}

pub struct Frame {
    connection: u32,
    kind: Kind,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct ClientAddress {
    /// The listener's index among the relay's addresses.
    pub listener: u16,
    /// The client's source port.
    pub port: u16,
}

pub struct Multiplexer {
    outgoing: mpsc::UnboundedSender<Frame>,
    connections: Mutex<HashMap<u32, Inbox>>,
    opened: AtomicU32,
}

struct Inbox {
    data: mpsc::Sender<Vec<u8>>,
    window: Arc<Semaphore>,
}

/// One of the multiplexed connections. Dropping it closes it.
pub struct Substream {
    multiplexer: Arc<Multiplexer>,
    id: u32,
    data: mpsc::Receiver<Vec<u8>>,
    window: Arc<Semaphore>,
}

impl Multiplexer {
    /// The receiver is for [`Self::pump`].
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Frame>) {
        let (outgoing, frames) = mpsc::unbounded_channel();
        (Arc::new(Self { outgoing, connections: Mutex::default(), opened: AtomicU32::new(0) }), frames)
    }

    fn send(&self, connection: u32, kind: Kind, bytes: Vec<u8>) {
        self.outgoing.send(Frame { connection, kind, bytes }).ok();
    }

    fn register(self: &Arc<Self>, id: u32) -> Substream {
        let (sender, data) = mpsc::channel(WINDOW);
        let window = Arc::new(Semaphore::new(WINDOW));
        self.connections.lock().insert(id, Inbox { data: sender, window: window.clone() });
        Substream { multiplexer: self.clone(), id, data, window }
    }

    /// Only one of the two ends may open connections, since they do not agree on ids.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn open(self: &Arc<Self>, origin: ClientAddress) -> Substream {
        let connection = self.register(self.opened.fetch_add(1, Ordering::Relaxed));
        self.send(connection.id, Kind::Open, [origin.listener.to_be_bytes(), origin.port.to_be_bytes()].concat());
        connection
    }

    /// Moves frames both ways until either stream fails or ends.
    pub async fn pump(
        self: &Arc<Self>,
        mut outgoing: mpsc::UnboundedReceiver<Frame>,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        accept: impl FnMut(ClientAddress, Substream),
    ) -> io::Result<()> {
        let write = async {
            let mut output = BufWriter::with_capacity(2 * FRAME_BYTES, output);
            while let Some(frame) = outgoing.recv().await {
                output.write_u32(frame.connection).await?;
                output.write_u8(frame.kind as u8).await?;
                output.write_u16(frame.bytes.len() as u16).await?;
                output.write_all(&frame.bytes).await?;
                if outgoing.is_empty() {
                    output.flush().await?;
                }
            }
            Ok(())
        };
        tokio::select! { ended = write => ended, ended = self.receive(input, accept) => ended }
    }

    async fn receive(
        self: &Arc<Self>,
        input: impl AsyncRead + Unpin,
        mut accept: impl FnMut(ClientAddress, Substream),
    ) -> io::Result<()> {
        let mut input = BufReader::with_capacity(2 * FRAME_BYTES, input);
        loop {
            let id = input.read_u32().await?;
            let kind = Kind::from_repr(input.read_u8().await?).ok_or(io::ErrorKind::InvalidData)?;
            let mut bytes = vec![0; input.read_u16().await?.into()];
            input.read_exact(&mut bytes).await?;
            match kind {
                Kind::Open => {
                    let [a, b, c, d] = bytes[..] else { return Err(io::ErrorKind::InvalidData.into()) };
                    let origin =
                        ClientAddress { listener: u16::from_be_bytes([a, b]), port: u16::from_be_bytes([c, d]) };
                    accept(origin, self.register(id));
                }
                Kind::Data => drop(self.connections.lock().get(&id).map(|inbox| inbox.data.try_send(bytes))),
                Kind::Taken => self.connections.lock().get(&id).iter().for_each(|inbox| inbox.window.add_permits(1)),
                Kind::Close => drop(self.connections.lock().remove(&id)),
            }
        }
    }
}

impl Substream {
    /// Copies both ways, until both directions have ended or the other end has closed.
    pub async fn join(mut self, stream: impl AsyncRead + AsyncWrite) {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let all_received = Notify::new();
        let send = async {
            let mut buffer = vec![0; FRAME_BYTES];
            while let Ok(permit) = self.window.acquire().await {
                permit.forget();
                let length = reader.read(&mut buffer).await.unwrap_or(0);
                self.multiplexer.send(self.id, Kind::Data, buffer[..length].to_vec());
                if length == 0 {
                    break;
                }
            }
            all_received.notified().await;
        };
        let receive = async {
            while let Some(bytes) = self.data.recv().await {
                if bytes.is_empty() {
                    writer.shutdown().await.ok();
                    all_received.notify_one();
                } else if writer.write_all(&bytes).await.is_err() {
                    break;
                }
                self.multiplexer.send(self.id, Kind::Taken, Vec::new());
            }
        };
        tokio::select! { () = send => {}, () = receive => {} }
    }
}

impl Drop for Substream {
    fn drop(&mut self) {
        self.multiplexer.connections.lock().remove(&self.id);
        self.multiplexer.send(self.id, Kind::Close, Vec::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_not_read_holds_up_no_other_and_half_closes_pass() {
        let (near_end, far_end) = tokio::io::duplex(1024);
        let echo = |_, connection: Substream| {
            let (inner, outer) = tokio::io::duplex(1024);
            tokio::spawn(connection.join(inner));
            let (mut reader, mut writer) = tokio::io::split(outer);
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        };
        let [near, _far] = [near_end, far_end].map(|end| {
            let (multiplexer, outgoing) = Multiplexer::new();
            let (input, output) = tokio::io::split(end);
            let pump = multiplexer.clone();
            tokio::spawn(async move { pump.pump(outgoing, input, output, echo).await });
            multiplexer
        });
        let sent: Vec<u8> = (0..1_000_000_u32).map(|number| (number % 251) as u8).collect();
        let [_stalled, mut reader] = [0, 1].map(|port| {
            let (inner, outer) = tokio::io::duplex(1024);
            tokio::spawn(near.open(ClientAddress { listener: 0, port }).join(inner));
            let (reader, mut writer) = tokio::io::split(outer);
            let sent = sent.clone();
            tokio::spawn(async move { writer.write_all(&sent).await.and(writer.shutdown().await) });
            reader
        });
        let mut received = Vec::new();
        reader.read_to_end(&mut received).await.unwrap();
        assert!(received == sent);
    }
}
