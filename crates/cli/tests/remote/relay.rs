//! A relay on loopback, so that a test can act at an exact request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// What to do with something that a client has sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Pass,
    /// Close the connection instead.
    Cut,
    /// Pass it on, and close the connection instead of passing back the answer.
    LoseAnswer,
}

type Question = (String, Sender<Verdict>);

/// Runs `client` with the address of a relay for each of `servers`. Meanwhile `judge` sees the start of
/// everything that is sent to them, one at a time.
pub fn relaying<T: Send, const N: usize>(
    servers: [String; N],
    client: impl FnOnce([String; N]) -> T + Send,
    mut judge: impl FnMut(&str) -> Verdict,
) -> T {
    let (ask, questions): (Sender<Option<Question>>, Receiver<_>) = mpsc::channel();
    let addresses = servers.map(|server| {
        let (listener, ask) = (TcpListener::bind("127.0.0.1:0").unwrap(), ask.clone());
        let address = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, ask) = (server.clone(), ask.clone());
                thread::spawn(move || carry(&client, &TcpStream::connect(server)?, &ask));
            }
        });
        address
    });
    thread::scope(|scope| {
        let running = scope.spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| client(addresses)));
            ask.send(None).map(|()| outcome)
        });
        // Dropping the questions cuts every connection, so a failed assertion ends the client too.
        for (request, answer) in questions.into_iter().map_while(|question| question) {
            let _ = answer.send(judge(&request));
        }
        running.join().unwrap().unwrap().unwrap()
    })
}

fn carry(mut client: &TcpStream, mut server: &TcpStream, ask: &Sender<Option<Question>>) -> io::Result<()> {
    let is_muted = &AtomicBool::new(false);
    let close = move || _ = [client, server].map(|end| end.shutdown(Shutdown::Both));
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = server.read(&mut buffer) {
                if is_muted.load(Relaxed) || client.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            close();
        });
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = client.read(&mut buffer) {
            let (answer, verdict) = mpsc::channel();
            let _ = ask.send(Some((String::from_utf8_lossy(&buffer[..count.min(1024)]).into(), answer)));
            let verdict = verdict.recv().unwrap_or(Verdict::Cut);
            is_muted.fetch_or(verdict == Verdict::LoseAnswer, Relaxed);
            if verdict == Verdict::Cut || server.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        close();
    });
    Ok(())
}
